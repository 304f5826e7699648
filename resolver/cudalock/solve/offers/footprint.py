"""Which of a wheel's libraries it is useless without, and what those need."""

import glob
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from cudalock.facts import nvidia
from cudalock.facts.packages import library_roles
from cudalock.facts.toolkits import first_to_compile
from cudalock.model import sonames, symbols
from cudalock.model.contents import Contents, NativeLibrary
from cudalock.model.cuda import CudaVersion, Kernels
from cudalock.model.listing import some
from cudalock.model.needs import Loading, Needs

_RUNTIME = re.compile(r"lib(?:cudart|nvrtc)(?:[-.][0-9a-f]{8})?\.so\.(\d+)(?:\.(\d+))?")
_MAJOR_IN_NAME = re.compile(r"-cu(?:da)?(1[1-9])x?(?:-|$)")


@dataclass(frozen=True, eq=False)
class Part:
    """A library, and those of its wheel that the loader brings in with it."""

    libraries: tuple[NativeLibrary, ...]
    outside: tuple[str, ...]
    """The sonames that they need and the wheel lacks."""

    @property
    def path(self) -> str:
        return self.libraries[0].path

    @cached_property
    def torch_symbols(self) -> list[str]:
        return self._symbols(symbols.is_torchs)

    def symbols_from(self, soname: str) -> list[str]:
        """What it takes from one of NVIDIA's libraries."""
        return self._symbols(lambda s: symbols.nvidia_library(s) == soname.partition(".")[0])

    @property
    def links_torch(self) -> bool:
        return bool(self.torch_symbols) or any(map(sonames.is_torchs, self.outside))

    @property
    def foreign(self) -> list[str]:
        """The sonames that some wheel other than torch, or else the host, has to provide."""
        elsewhere = (sonames.is_everywhere, sonames.is_torchs, sonames.is_drivers)
        return [name for name in self.outside if not any(test(name) for test in elsewhere)]

    @cached_property
    def kernels(self) -> Kernels | None:
        containers = [kernels for library in self.libraries for kernels in library.containers]
        return Kernels.union(containers) if containers else None

    @property
    def containers(self) -> int:
        return sum(sum(library.containers.values()) for library in self.libraries)

    @cached_property
    def ptx(self) -> CudaVersion | None:
        versions = (first_to_compile(library.ptx_isa) for library in self.libraries)
        return max(filter(None, versions), default=None)

    @cached_property
    def runtime(self) -> CudaVersion | None:
        """Its CUDA series, by the runtime it links, else NVIDIA's libraries, else its PTX."""
        needed = [name for library in self.libraries for name in library.needed]
        for match in filter(None, map(_RUNTIME.match, map(sonames.linux_name, needed))):
            return _series(CudaVersion(int(match[1]), int(match[2] or 0)))
        for majors in map(nvidia.providers_of, needed):
            if len(majors) == 1:
                return CudaVersion(min(majors), 0)
        return _series(self.ptx) if self.ptx else None

    def _symbols(self, wanted: Callable[[str], bool]) -> list[str]:
        return sorted({s for library in self.libraries for s in library.symbols if wanted(s)})


def _series(cuda: CudaVersion) -> CudaVersion:
    """Before CUDA 11, each minor release was a series of its own."""
    return CudaVersion(cuda.major, 0) if cuda.major >= 11 else cuda


class Footprint:
    """A release's contents, sorted into what may refuse and what may not."""

    def __init__(
        self,
        name: str,
        version: Version,
        contents: Contents,
        file: str,
        *,
        use_gpu: bool,
        has_pure_twin: bool = False,
    ) -> None:
        """With `has_pure_twin`, the release also has a wheel without any of these libraries."""
        self._has_pure_twin = has_pure_twin
        self.contents = contents
        self._file = file
        self._roles = library_roles(name, version)
        self._use_gpu = use_gpu
        self._is_for_windows = any(sonames.is_dll(each.path) for each in contents.libraries)
        self._by_soname = {
            soname: library
            for library in contents.libraries
            for soname in (*sonames.sonames_of(library.path), library.soname)
        }
        needed = {self._by_soname.get(n) for library in contents.libraries for n in library.needed}
        roots = [
            self._part(library)
            for library in contents.libraries
            if library.is_module or library not in needed or self._roles.is_required(library.path)
            if not sonames.is_vendored(library.name)
        ]
        self.required = self._required(roots)
        self.back_ends = [part for part in roots if part not in self.required]
        """The other parts, which the package may load on demand or do without."""
        named = _MAJOR_IN_NAME.search(name)
        runtimes = [part.runtime for part in self.required if part.runtime]
        if named and contents.libraries:
            runtimes = runtimes or [CudaVersion(int(named[1]), 0)]
        self.runtime = max(runtimes, default=None)
        """The CUDA series that it cannot do without."""

    @cached_property
    def cuda_majors(self) -> set[int]:
        """Those that it has code for."""
        runtimes = [self.runtime] if self.runtime else [part.runtime for part in self.back_ends]
        return {runtime.major for runtime in runtimes if runtime}

    @cached_property
    def opened(self) -> list[str]:
        """The sonames that it is recorded to load by name, and those that its cuDNN does."""
        if not (self.runtime and self._use_gpu):
            return []
        offered = {
            sonames.linux_name(each.soname): each
            for each in nvidia.providers()
            if each.cuda_major == self.runtime.major
            if sonames.is_dll(each.soname) == self._is_for_windows
        }
        recorded = [
            offered[max(matching, key=lambda name: Version(name.partition(".so.")[2]))].soname
            for stem in self._roles.opens
            if (matching := [name for name in offered if f"{name}.".startswith(f"{stem}.")])
        ]
        # A copy of cuDNN's front library has lost the run path that leads to the rest.
        copied = {sonames.without_hash(library.name) for library in self._required_libraries}
        fronts = (
            each
            for linux_name, each in offered.items()
            if linux_name.startswith("libcudnn.")
            if any(each.soname in sonames.sonames_of(name) for name in copied)
        )
        parts = (soname for front in fronts for soname in nvidia.parts_of_cudnn(front))
        return [*recorded, *(soname for soname in parts if soname not in self._by_soname)]

    @cached_property
    def gpu_libraries(self) -> list[NativeLibrary]:
        """The required libraries that must have kernels for the GPU."""
        general = any(
            not kernels.is_specialised
            for library in self.contents.libraries
            for kernels in library.containers
        )
        return [
            library
            for library in self._required_libraries
            if library.containers
            # Beside general kernels, those for one architecture are used on that one alone.
            if not (general and Kernels.union(library.containers).is_specialised)
        ]

    @cached_property
    def needs(self) -> Needs | None:
        """What it asks of any host, sonames aside. A library fails if none of its code runs."""
        if not self.required and not self.runtime:
            return None
        return replace(
            Needs.combined(library.system for library in self._required_libraries),
            runtime=self.runtime,
            ptx=max((part.ptx for part in self.required if part.ptx), default=None),
            kernels=tuple(dict.fromkeys(Kernels.union(x.containers) for x in self.gpu_libraries)),
            source=self.source(part.path for part in self.required),
        )

    def opened_among(self, packages: Collection[str]) -> tuple[str, ...]:
        """The sonames that it may open, and that those packages have for its CUDA major."""
        major = self.runtime.major if self.runtime and self._use_gpu else None
        found = (
            each.soname
            for each in nvidia.providers()
            if each.cuda_major == major and each.package in packages
            if each.soname in self._roles.may_open and not self._is_for_windows
        )
        return tuple(dict.fromkeys(found))

    @property
    def loading(self) -> Loading:
        if self._is_for_windows:  # The hook reads no DLL, so it is told each name.
            linked = (soname for part in self.required for soname in part.foreign)
            return Loading(opens=tuple(dict.fromkeys([*linked, *self.opened])))
        # Shipped contents may have been read from the wheel for another Python.
        patterns = (sonames.for_any_python(glob.escape(part.path)) for part in self.required)
        return Loading(tuple(patterns), tuple(self.opened))

    @property
    def vc_runtime(self) -> Version | None:
        """The Visual C++ runtime that its required libraries need, unless it has its own."""
        versions = [Version(x.vc_runtime) for x in self._required_libraries if x.vc_runtime]
        return None if sonames.VC_RUNTIME in self._by_soname else max(versions, default=None)

    def provides(self, soname: str) -> bool:
        """Whether another package can use it, which it cannot a renamed copy."""
        return soname in self._by_soname and not sonames.is_vendored(self._by_soname[soname].name)

    def source(self, paths: Iterable[str]) -> str:
        return f"read: {some([*paths], 1) or 'the name'} in {self._file}"

    @property
    def _required_libraries(self) -> list[NativeLibrary]:
        return list(dict.fromkeys(library for part in self.required for library in part.libraries))

    def _part(self, root: NativeLibrary) -> Part:
        libraries, outside = [root], []
        for library in libraries:
            for soname in library.needed:
                if (inside := self._by_soname.get(soname)) is None:
                    outside.append(soname)
                elif inside not in libraries:
                    libraries.append(inside)
        return Part(tuple(libraries), tuple(dict.fromkeys(outside)))

    def _required(self, roots: list[Part]) -> list[Part]:
        modules = [part for part in roots if part.libraries[0].is_module]
        extensions = [part for part in roots if part.links_torch]
        sole = self._main_gpu_part(roots) if self._use_gpu else []
        if len(extensions) == 1:
            sole += extensions
        # Among other libraries, one for torch is a mere add-on unless the package imports torch.
        if len(roots) > 1 and not self.contents.torch_names:
            sole = [part for part in sole if not part.links_torch]
        if len(modules) == 1 and set(extensions) <= set(modules):
            sole += modules
        if self._has_pure_twin:
            sole = []
        return [
            part
            for part in roots
            if not self._roles.is_optional(part.path)
            if self._roles.is_required(part.path)
            or part.path in self.contents.imported
            or (part in sole and part.path not in self.contents.guarded)
        ]

    def _main_gpu_part(self, roots: list[Part]) -> list[Part]:
        """The only one with kernels, apart from a lesser share in modules that are imported."""
        imported = [part for part in roots if part.path in self.contents.imported]
        match [(part, part.kernels) for part in roots if part.kernels and part not in imported]:
            case [(part, kernels)] if roots == [part] or not kernels.is_specialised:
                return [part] if part.containers > sum(p.containers for p in imported) else []
        return []
