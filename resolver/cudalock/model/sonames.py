"""The names of shared libraries. A DLL's is its file name in lower case."""

import posixpath
import re
from functools import cache

_FILE = re.compile(r"[^/]+\.so(\.[0-9]+[a-z]*)*")  # OpenSSL's end like 1.1.1k.
_PYTHON_TAG = re.compile(r"\.cpython-[\w-]+")
_VENDORING_HASH = re.compile(r"[-.][0-9a-f]{8}(?=\.so|[-.][0-9])")
_TORCH = re.compile(r"lib(torch(_(cpu|cuda\w*|python|global_deps))?|c10(_cuda)?|shm|caffe2\w*)\.so")
_GPU = re.compile(r"lib(torch|c10|caffe2|cu(?!rl|ps|rses)|nv|nccl)")
_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so[.0-9]*")
# glibc's parts and the C++ runtime, whose versions are judged apart, and what Python itself needs.
_SYSTEM = re.compile(
    r"(ld-linux[\w-]*|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|z|gcc_s|stdc\+\+|python3[.\w]*))"
    r"\.so[.0-9]*|libc\.musl.*"
)
OF_THE_MACHINE = f"{_SYSTEM.pattern}|{_DRIVER.pattern}"
CXX_RUNTIME = "libstdc++.so.6"
VC_RUNTIME = "msvcp140.dll"

_TORCH_DLL = re.compile(r"(torch(_(cpu|cuda\w*|python))?|c10(_cuda)?)\.dll")
_DRIVER_DLL = re.compile(r"nv(cuda|ml|cuvid|optix|(encode|of)?api64)\.dll")
_NVIDIA_DLL = re.compile(r"(cu(dart|blas|dnn|fft|rand|solver|sparse|tensor|pti)|npp|nv)\w*\.dll")
_NUMBERED_DLL = re.compile(r"(\w+?)(?:64)?_(\d+)(?:_\d+)?\.dll")


def is_library_file(path: str) -> bool:
    return bool(_FILE.fullmatch(posixpath.basename(path)))


def is_dll(path: str) -> bool:
    return path.lower().endswith((".dll", ".pyd"))


def linux_name(soname: str) -> str:
    """What one of NVIDIA's DLLs would be called there: `cudnn64_9.dll` is `libcudnn.so.9`."""
    if not (match := _NUMBERED_DLL.fullmatch(soname)):
        return soname
    stem, number = match.groups()
    # Those with both of CUDA's numbers run them together, as in cudart64_92 and nvrtc64_120_0.
    return f"lib{stem}.so.{number if int(number) < 50 else f'{number[:-1]}.{number[-1]}'}"


def for_any_python(pattern: str) -> str:
    """A path with a wildcard for the interpreter's tag that an extension module's name may have."""
    return _PYTHON_TAG.sub(".cpython-*", pattern)


def is_vendored(name: str) -> bool:
    """Whether it was renamed with a hash, as auditwheel does to what it copies into a wheel."""
    return bool(_VENDORING_HASH.search(name))


def without_hash(name: str) -> str:
    return _VENDORING_HASH.sub("", name)


def is_torchs(soname: str) -> bool:
    return bool(_TORCH.fullmatch(soname) or _TORCH_DLL.fullmatch(soname))


def is_for_gpus(soname: str) -> bool:
    """Whether it is named like a library of torch's or NVIDIA's."""
    return bool(_GPU.match(soname)) or (is_dll(soname) and not is_everywhere(soname))


def is_drivers(soname: str) -> bool:
    return bool(_DRIVER.fullmatch(soname) or _DRIVER_DLL.fullmatch(soname))


def is_everywhere(soname: str) -> bool:
    """Whether any host that runs Python is taken to have it.

    Windows' own DLLs are too many to list, so there it is all but torch's and NVIDIA's.
    """
    if is_dll(soname):
        return not (_NVIDIA_DLL.fullmatch(soname) or is_torchs(soname))
    return bool(_SYSTEM.fullmatch(soname))


@cache
def sonames_of(path: str) -> frozenset[str]:
    """The sonames that a file in a wheel may have: `libx.so.1.2` may be `libx.so.1`."""
    name = posixpath.basename(path)
    if is_dll(name):
        return frozenset([name.lower()])
    if path.startswith("torch/lib/"):  # torch's build renames the files and keeps their sonames.
        name = without_hash(name)
    stem, _, numbers = name.partition(".so.")
    parts = numbers.split(".") if numbers else []
    return frozenset([name, *(".".join([stem, "so", *parts[:n]]) for n in range(1, len(parts)))])
