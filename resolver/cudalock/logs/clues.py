"""What the versions, paths and symbols in one message show, given the shipped facts."""

import re
import sys
from collections.abc import Sequence
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.binary.demangle import demangle, shortened
from cudalock.facts import nvidia, torch
from cudalock.facts.distributions import usual_package
from cudalock.facts.distros import how_to_find, oldest_with
from cudalock.facts.toolkits import first_to_compile, toolkit_for, toolkits
from cudalock.host import rules
from cudalock.logs.tracebacks import Raised
from cudalock.logs.uses import IN_A_PACKAGE, Failed, FailedUse, failed_use
from cudalock.model import names, symbols
from cudalock.model.cuda import Capability, CudaVersion
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Gpu, Host
from cudalock.model.ranges import version_ranges

_LOOK_BACK = 600
_MAX_QUOTED = 120
_LIBRARY = re.compile(r"[^\s'\"`(:]+\.(?:so[.\d]*|dll|pyd)\b")
_NOT_FOUND = re.compile(r"\S+ ?: cannot open shared object file")
_LIBC = re.compile(r"/lib(c|m|pthread|stdc\+\+)\.so")
_TORCH = re.compile(
    r"(?i)torch(?: version|\.__version__) ?[:=] ?(\d\.\d\d?\.\d\d?(?:\+cpu|\+cu\d+)?)\b(?!\+)"
)
_SDIST = re.compile(
    r"(?:build `|[ /])(\w[\w.-]{0,80}?)(?:==|-)(\d{1,9}(?:\.\d{1,9})*(?:\.post\d{1,9})?)"
    r"(?:`|\.tar\.gz)"
)
_BUILDING = re.compile(r"(?:Building wheel for |Failed to (?:download and )?build `)([\w.-]+)")
_SDK = re.compile(r"sdk[/\\](\d[\w.-]{1,30})[/\\]")


class Clues:
    """By name: a group of the match, or a property here. A clue that is missing is empty."""

    def __init__(
        self, match: re.Match[str], how: str, log: str, raised: Sequence[Raised], host: Host
    ) -> None:
        """`how` is the `use` of the symptom that has matched."""
        self._match, self._how, self._raised = match[0], how, raised
        self._groups = {name: text for name, text in match.groupdict().items() if text}
        self._before = log[max(0, match.start() - _LOOK_BACK) : match.start()]
        self._log, self._start = log, match.start()
        self._host = host

    def __getitem__(self, name: str) -> str:
        return str(self._groups.get(name) or getattr(self, name, None) or "")

    def weight(self) -> tuple[Version, int]:
        """Among messages of one kind, the one that asks the most and says the most leads."""
        return Version(self._symbol_version.partition("_")[2] or "0"), len(self._groups)

    @property
    def subject(self) -> str:
        """What sets it apart from other messages of its kind."""
        return self._groups.get("soname") or self._groups.get("opened") or self.python_name

    @property
    def matched(self) -> str:
        return self._match[:_MAX_QUOTED]

    # Paths

    @cached_property
    def path(self) -> str:
        """The library that the message is about."""
        if self._how:
            return ""
        if own := self._groups.get("path"):
            folder = re.search(r"[^\s'\"`(:]*/$", self._before)
            return (folder[0] if folder and "/" not in own else "") + own
        # One that was itself not found is an alternative that was tried first.
        earlier = reversed(_LIBRARY.findall(_NOT_FOUND.sub("", self._before)))
        return next((p for p in earlier if not _LIBC.search(p) and p != self.subject), "")

    @property
    def needer(self) -> str:
        *_, name = re.split(r"[/\\]", self.path)
        package = IN_A_PACKAGE.search(self.path)
        if not package or package[1] in name or "/../" in self.path:
            return name
        return f"{package[1]}'s {name}"

    @property
    def who(self) -> str:
        return self.needer or "the program"

    @property
    def library(self) -> str:
        named = self.subject or self._groups.get("globbed") or self.path
        return re.split(r"[/\\]", named)[-1]

    @property
    def install(self) -> str:
        return rules.where_to_get(self.library, self._host)

    @property
    def ffmpeg(self) -> str:
        return rules.where_to_get("libavutil.so.0", self._host)

    @property
    def library_cuda(self) -> str:
        if cudnn := re.fullmatch(r"libcudnn\w*\.so\.(\d+)", self.library):
            return f"cuDNN {cudnn[1]}"
        if self.library.startswith("libnvToolsExt"):  # It is dropped, never renumbered.
            return ""
        majors = nvidia.providers_of(self.library)
        return f"CUDA {min(majors)}" if len(majors) == 1 else ""

    @property
    def sdk(self) -> str:
        return match[1] if (match := _SDK.search(self._log)) else ""

    @property
    def distros(self) -> str:
        family, _, number = self._symbol_version.partition("_")
        return " or ".join(map(str, oldest_with(family.lower(), Version(number)))) if number else ""

    @property
    def _symbol_version(self) -> str:
        glibc = self._groups.get("glibc")
        return f"GLIBC_{glibc}" if glibc else self._groups.get("cxx", "")

    # Builds

    @cached_property
    def unbuilt(self) -> tuple[str, Version] | None:
        """The release whose build failed, as uv names it, or as pip fetched its sdist."""
        earlier = self._log[: self._start]
        sdists = [(canonicalize_name(name), Version(v)) for name, v in _SDIST.findall(earlier)]
        names = _BUILDING.findall(earlier)
        own = (
            each for each in sdists[::-1] if not names or each[0] == canonicalize_name(names[-1])
        )
        return next(own, None)

    @property
    def unbuilt_or_package(self) -> str:
        return " ".join(map(str, self.unbuilt or ["the package"]))

    @property
    def header_search(self) -> str:
        return how_to_find(self["header"], self._host.distro)

    # The driver and the GPU

    @property
    def driver(self) -> str:
        return "" if self._host.driver_problem else str(self._host.driver or "")

    @property
    def cuda(self) -> CudaVersion | None:
        if encoded := int(self._groups.get("encoded_cuda", 0)):
            return CudaVersion(encoded // 1000, encoded % 1000 // 10)
        if "cuda" in self._groups:
            return CudaVersion.parse(self._groups["cuda"])
        return first_to_compile(self._groups["isa"]) if "isa" in self._groups else None

    @property
    def full_driver(self) -> int | None:
        """The first branch that supports that CUDA fully."""
        toolkit = toolkit_for(self.cuda) if self.cuda else None
        return toolkit.driver_branch if toolkit and toolkit.cuda == self.cuda else None

    @property
    def next_driver(self) -> str:
        """What the next CUDA major needs, which is the least that can help from CUDA 11 on."""
        later = (t for t in toolkits() if self.cuda and t.cuda.major > self.cuda.major >= 11)
        return next((f"at least {toolkit.linux_floor.branch}" for toolkit in later), "")

    @property
    def capability(self) -> Capability | None:
        if "gpu" in self._groups:
            return Capability.parse(self._groups["gpu"])
        known = {gpu.capability for gpu in self._host.gpus or ()}
        return known.pop() if len(known) == 1 else None

    @property
    def first_toolkit(self) -> CudaVersion | None:
        gpu = self.capability
        return next((t.cuda for t in toolkits() if gpu and t.newest_gpu >= gpu), None)

    @property
    def last_toolkit(self) -> CudaVersion | None:
        """For a GPU that the newest toolkit has dropped."""
        if not (gpu := self.capability) or gpu >= toolkits()[-1].oldest_gpu:
            return None
        able = [toolkit.cuda for toolkit in toolkits() if toolkit.oldest_gpu <= gpu]
        return able[-1] if able else CudaVersion(toolkits()[0].cuda.major - 1, 0)

    @property
    def torch_for_gpu(self) -> str:
        host = Host("", self._host.platform, self._host.python, gpus=(Gpu("", self.capability),))
        builds = torch.pypi_builds()
        verdicts = {
            v: rules.judge(TORCH, str(v), b.needs, host, use_gpu=True) for v, b in builds.items()
        }
        running = {v for v, verdict in verdicts.items() if not (verdict.causes or verdict.warnings)}
        return version_ranges(running, list(builds))

    # torch's symbols and names

    @cached_property
    def torch(self) -> str:
        """Its version, if the log shows just one."""
        versions = set(_TORCH.findall(self._log))
        return str(versions.pop()) if len(versions) == 1 else ""

    @cached_property
    def _signature(self) -> str:
        return self._groups.get("name") or demangle(self._groups.get("symbol", ""))

    @property
    def demangled(self) -> str:
        return shortened(self._signature)

    @cached_property
    def _cxx11(self) -> bool | None:
        """The string ABI that the symbol shows, unless the log's torch is known to share it."""
        shown = symbols.takes_cxx11_strings(self._groups.get("symbol") or self._signature)
        if shown is None and re.search(r"std::(basic_)?string\b", self._signature):
            shown = False
        build = torch.pypi_builds().get(Version(self.torch)) if self.torch else None
        return None if build and build.cxx11 == shown else shown

    @property
    def strings(self) -> str:
        return "" if self._cxx11 is None else symbols.STRING_ABIS[self._cxx11]

    @property
    def other_abi(self) -> str:
        return str(not self._cxx11)

    @property
    def other_abi_flag(self) -> str:
        return str(int(not self._cxx11))

    @cached_property
    def _having_symbol(self) -> list[Version]:
        return torch.exports().having([self._groups.get("symbol", "")])

    @property
    def torch_with_symbol(self) -> str:
        return version_ranges(set(self._having_symbol), torch.exports().releases)

    @property
    def torch_has_symbol(self) -> bool:
        if not self.torch or self.strings:
            return False
        return Version(Version(self.torch).public) in self._having_symbol

    # Python code

    @cached_property
    def use(self) -> FailedUse | None:
        if not self._how:
            return None
        said = ((" ".join(f"{r.kind}: {r.message}".split()), r) for r in self._raised[::-1])
        frames = next((raised.frames for text, raised in said if self._match in text), ())
        return failed_use(Failed(self._how), self._groups, frames, self._before)

    @property
    def python_name(self) -> str:
        return self.use.name if self.use else ""

    @property
    def provider(self) -> str:
        """The package that has, or had, the name."""
        top = self.python_name.partition(".")[0]
        if top in sys.stdlib_module_names:
            return "Python"
        return usual_package(self.python_name, self._host.python) or top

    @property
    def importer(self) -> str:
        """The last package in the traceback, other than the one that lacks the name."""
        return self.use.user if self.use else ""

    @property
    def is_a_packages(self) -> bool:
        """Whether a module is more than one of the user's own, or one that is not installed."""
        is_known = usual_package(self.python_name, self._host.python)
        return bool(self.importer or (is_known and "." in self.python_name))

    @property
    def importer_or_code(self) -> str:
        return self.importer or "the code"

    @cached_property
    def _having_name(self) -> set[Version]:
        entries = (self.python_name, names.module(self.python_name))
        return {version for entry in entries for version in torch.python_names().having([entry])}

    @property
    def torch_with_name(self) -> str:
        return version_ranges(self._having_name, torch.python_names().releases)

    @property
    def torch_bound(self) -> str:
        if not (having := self._having_name):
            return ""
        later = [each for each in torch.python_names().releases if each > max(having)]
        return f"<{min(later)}" if later else f">={min(having)}"
