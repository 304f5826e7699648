"""The names of shared libraries."""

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


def is_library_file(path: str) -> bool:
    return bool(_FILE.fullmatch(posixpath.basename(path)))


def for_any_python(pattern: str) -> str:
    """A path with a wildcard for the interpreter's tag that an extension module's name may have."""
    return _PYTHON_TAG.sub(".cpython-*", pattern)


def is_vendored(name: str) -> bool:
    """Whether it was renamed with a hash, as auditwheel does to what it copies into a wheel."""
    return bool(_VENDORING_HASH.search(name))


def without_hash(name: str) -> str:
    return _VENDORING_HASH.sub("", name)


def is_torchs(soname: str) -> bool:
    return bool(_TORCH.fullmatch(soname))


def is_for_gpus(soname: str) -> bool:
    """Whether it is named like a library of torch's or NVIDIA's."""
    return bool(_GPU.match(soname))


def is_drivers(soname: str) -> bool:
    return bool(_DRIVER.fullmatch(soname))


def is_everywhere(soname: str) -> bool:
    """Whether any Linux host that runs Python is taken to have it."""
    return bool(_SYSTEM.fullmatch(soname))


@cache
def sonames_of(path: str) -> frozenset[str]:
    """The sonames that a file in a wheel may have: `libx.so.1.2` may be `libx.so.1`."""
    name = posixpath.basename(path)
    if path.startswith("torch/lib/"):  # torch's build renames the files and keeps their sonames.
        name = without_hash(name)
    stem, _, numbers = name.partition(".so.")
    parts = numbers.split(".") if numbers else []
    return frozenset([name, *(".".join([stem, "so", *parts[:n]]) for n in range(1, len(parts)))])
