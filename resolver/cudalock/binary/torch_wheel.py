"""The facts of a torch wheel, read from its files."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from cudalock.binary.members import Archive, read_member
from cudalock.model import symbols
from cudalock.model.contents import NativeLibrary
from cudalock.model.cuda import CudaVersion, bulk, other_accelerator
from cudalock.model.needs import Needs, TorchBuild

_LIBRARY = re.compile(r"torch/lib/([^/]+\.so)(\.[0-9.]+)?")
# Where torch's own kernels are, in order of precedence: the name has changed over the years.
_KERNEL_LIBRARIES = ("libtorch_cuda_cu.so", "libtorch_cuda.so", "libcaffe2_gpu.so", "libtorch.so")
# `import torch` loads these, so that one which the loader refuses is fatal.
_LOADED_ON_IMPORT = (*_KERNEL_LIBRARIES, "libtorch_cpu.so", "libtorch_python.so", "libcaffe2.so")
_ERROR_FUNCTIONS = ("_ZN3c105Error", "_ZN3c106detail14torchCheckFail")


@dataclass(frozen=True)
class Stamp:
    """What a member of the torch family says of its own build."""

    cuda: CudaVersion | None
    accelerator: str = ""
    """Another maker's, such as `ROCm 6.2`. Such a build is neither a CUDA nor a CPU build."""

    def __str__(self) -> str:
        return f"CUDA {self.cuda}" if self.cuda else self.accelerator or "the CPU alone"


def read_stamp(wheel: Archive, package: str) -> Stamp | None:
    """Read `version.py`, a few hundred bytes. None when the wheel does not say."""
    name = f"{package}/version.py"
    if name not in wheel.names():
        return None
    with wheel.open(name) as member:
        text = member.read(65536).decode(errors="replace")
    if match := re.search(r"^cuda\b[^=\n]*= *['\"](\d+\.\d+)", text, re.MULTILINE):
        return Stamp(CudaVersion.parse(match[1]))
    if match := re.search(r"^(hip|xpu)\b[^=\n]*= *['\"](\d[\d.]*)", text, re.MULTILINE):
        return Stamp(None, other_accelerator(match[1].replace("hip", "rocm") + match[2]))
    if match := re.search(r"^__version__\b[^=\n]*= *['\"][^+\n]+\+(cu\d+|cpu)", text, re.MULTILINE):
        return Stamp(CudaVersion.of_variant(match[1]))
    return Stamp(None) if re.search(r"^cuda\b[^=\n]*= *None", text, re.MULTILINE) else None


def read_build(
    wheel: Archive, cuda: CudaVersion | None, source: str, report: Callable[[str], None]
) -> tuple[TorchBuild, set[str]]:
    """Read every library in `torch/lib`, one at a time. Raises `MalformedBinary`.

    The set has what an extension can link against: the libraries' sonames and torch's symbols.
    """
    libraries: dict[str, NativeLibrary] = {}
    exports: set[str] = set()
    for match in filter(None, map(_LIBRARY.fullmatch, wheel.names())):
        report(match[1])
        if found := read_member(wheel, match[0]):
            library = libraries[match[1]] = found[0]
            exports.update(filter(symbols.is_torchs, found[1]), {library.name, library.soname})
    own = (libraries[name].containers for name in _KERNEL_LIBRARIES if name in libraries)
    needs = replace(
        Needs.combined(library.system for library in libraries.values()),
        cuda=cuda,
        kernels=bulk(next(filter(None, own), {})),
        executable_stack=any(
            libraries[name].system.executable_stack
            for name in _LOADED_ON_IMPORT
            if name in libraries
        ),
        source=source,
    )
    numpy1 = any(library.numpy1 for library in libraries.values())
    # Other exports show both string ABIs, since torch links libraries built with either.
    errors = (name for name in exports if name.startswith(_ERROR_FUNCTIONS))
    return TorchBuild(needs, numpy1, symbols.string_abi(errors)), exports - {""}
