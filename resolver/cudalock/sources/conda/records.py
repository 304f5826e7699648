"""What a channel's record of a package says, in cudalock's terms."""

import re
from datetime import UTC, datetime

from cudalock.facts.conda import Role, roles
from cudalock.model.causes import Cause, Problem
from cudalock.model.conda import CondaPackage, cuda_in_build, spec_name
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import CONDA
from cudalock.model.libtorch import Download
from cudalock.net.downloads import Downloads
from cudalock.net.simple import DistFile
from cudalock.sources.conda.channels import Record

Chosen = dict[str, Record]
"""A solution, by name."""

_FOR_NVIDIA = re.compile(r"(?<!no)cuda(?!none)|gpu(?!_mps)", re.IGNORECASE)


def name_of(record: Record) -> str:
    return record.name.normalized


def role_of(record: Record) -> Role | None:
    return roles().get(name_of(record))


def channel_of(record: Record) -> str:
    """Returns the last part of the channel's URL, which a mirror keeps."""
    return record.channel.rstrip("/").rpartition("/")[2]


def published(record: Record) -> datetime | None:
    moment = record.indexed_timestamp or record.timestamp
    return moment.astimezone(UTC) if moment else None


def as_file(record: Record) -> DistFile:
    return DistFile(record.file_name, record.url, (record.sha256 or b"").hex() or None, record.size)


def as_package(record: Record, downloads: Downloads) -> CondaPackage:
    file = as_file(record)
    if file.sha256:
        download = Download(file.name, file.url, "sha256", file.sha256, file.size)
    else:  # Old channels give only MD5.
        download = downloads.hashed(file.name, file.url)
    return CondaPackage(
        name_of(record),
        str(record.version),
        str(record.build),
        record.build_number,
        record.subdir,
        download,
        tuple(record.depends),
        tuple(record.constrains),
        "python" if record.noarch.python else "generic" if record.noarch.generic else "",
        record.python_site_packages_path or "",
    )


def has(record: Record, problem: Problem, source: str = "") -> Cause:
    """Returns the cause in which the record has the problem."""
    source = source or f"declared: {record.file_name}"
    return Cause(problem, CONDA + name_of(record), str(record.version), source)


def cuda_of(record: Record) -> CudaVersion | None:
    """Returns the CUDA that a record was built with, or that a runtime is."""
    if role_of(record) is Role.RUNTIME:
        return _first_version(str(record.version))
    if (cuda := cuda_in_build(str(record.build))) or "cpu" in str(record.build):
        return cuda
    runtimes = (spec for spec in record.depends if roles().get(spec_name(spec)) is Role.RUNTIME)
    return next(filter(None, map(_first_version, runtimes)), None)


def is_for_gpus(record: Record) -> bool:
    needs_driver = "__cuda" in map(spec_name, record.depends)
    return bool(needs_driver or cuda_of(record) or _FOR_NVIDIA.search(str(record.build)))


def libtorch_holder(chosen: Chosen) -> Record | None:
    """Returns the package with torch's libraries: libtorch, or before that existed, pytorch."""
    return chosen.get("libtorch") or chosen.get("pytorch")


def _first_version(text: str) -> CudaVersion | None:
    match = re.search(r"(?<![<\d.])(\d+)(?:\.(\d+))?", text)
    return CudaVersion(int(match[1]), int(match[2] or 0)) if match else None
