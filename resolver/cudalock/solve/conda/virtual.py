"""The target host as conda's virtual packages (CEP 30 and 46), and what packages ask of those."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import rattler
from packaging.version import Version

from cudalock.facts.toolkits import toolkits
from cudalock.host import rules
from cudalock.host.platforms import ASSUMED_GLIBC, macos_version
from cudalock.model.causes import Cause, Code
from cudalock.model.conda import spec_name
from cudalock.model.cuda import Capability, CudaVersion
from cudalock.model.host import Host
from cudalock.model.needs import Needs
from cudalock.model.problems.host import NeedsGlibc, NeedsGpu, TooOld, UnmetVirtual
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import has

CODES = {
    "__glibc": Code.GLIBC_TOO_OLD,
    "__cuda": Code.DRIVER_TOO_OLD,
    "__cuda_arch": Code.GPU_UNSUPPORTED,
}
# Above any lower bound, for what is unknown or not to be heeded. glibc has to be below 3.
_AMPLE = {"__glibc": "2.99", "__cuda": "99", "__cuda_arch": "99", "__linux": "99", "__win": "99"}


class Virtual:
    def __init__(self, host: Host, *, has_gpu: bool) -> None:
        """Without `has_gpu` there is no `__cuda`, whatever the host has."""
        self._host = host
        self.versions = {"__win": _AMPLE["__win"]}
        if host.is_linux:
            self.versions = {"__unix": "0", "__linux": _AMPLE["__linux"]}
            self.versions |= {} if host.musl else {"__glibc": str(host.glibc or ASSUMED_GLIBC)}
        elif host.platform.startswith("macos"):
            self.versions = {"__unix": "0", "__osx": str(macos_version(host))}
        if has_gpu:
            lowest = min((gpu.capability for gpu in host.gpus or () if gpu.capability), default="")
            # A driver that is newer than the table is taken to support any CUDA.
            is_known = host.driver_cuda or (
                host.driver and host.driver.branch <= toolkits()[-1].driver_branch
            )
            self.versions["__cuda"] = (
                str(rules.ceiling(host) or 0) if is_known else _AMPLE["__cuda"]
            )
            self.versions["__cuda_arch"] = str(lowest) or _AMPLE["__cuda_arch"]

    def packages(self, ample: Collection[str]) -> list[rattler.GenericVirtualPackage]:
        versions = self.versions | {name: _AMPLE[name] for name in ample}
        # The processor's features are unknown, so only builds for its baseline will do.
        machine = self._host.platform.partition("-")[2]
        return [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in (
                *((name, version, "0") for name, version in versions.items()),
                ("__archspec", "1", machine),
            )
        ]

    def causes(self, record: Record) -> Iterator[Cause]:
        for name, bound, is_needed in _bounds(record):
            own = self.versions.get(name)
            if own and bound and not rattler.VersionSpec(bound).matches(rattler.Version(own)):
                floor = _floor(bound)
                is_floor = bool(floor and Version(own) < floor)
                needed = str(floor) if is_floor else bound
                if is_floor and name == "__glibc":
                    yield has(record, TooOld(CODES[name], "glibc", needed, own))
                else:
                    yield has(record, UnmetVirtual(CODES[name], needed, is_floor, own))
            elif is_needed and not own:
                yield has(record, NeedsGlibc() if name == "__glibc" else NeedsGpu())


def declared_needs(record: Record) -> Needs:
    """Returns what a record asks of the virtual packages, as far as a lock can say it."""
    needs = Needs(source=f"declared: {record.file_name}")
    for name, bound, _ in _bounds(record):
        if not (floor := _floor(bound)):
            continue
        if name == "__glibc":
            needs = replace(needs, glibc=max(floor, needs.glibc or floor))
        elif name == "__cuda":
            needs = replace(needs, runtime=CudaVersion(floor.major, floor.minor))
        else:
            needs = replace(needs, oldest_gpu=Capability(floor.major, floor.minor))
    return needs


def _bounds(record: Record) -> Iterator[tuple[str, str, bool]]:
    """Yields each virtual package that a record names, its bound, and whether it is required."""
    for specs, is_needed in ((record.depends, True), (record.constrains, False)):
        for spec in specs:
            if spec.startswith("__") and spec_name(spec) in CODES:
                parsed = rattler.MatchSpec(spec)
                if not parsed.condition:
                    yield spec_name(spec), parsed.version or "", is_needed


def _floor(bound: str) -> Version | None:
    match = re.match(r">=(\d+(?:\.\d+)?)[^|]*$", bound)
    return Version(match[1]) if match else None
