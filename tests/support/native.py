"""Real shared libraries, compiled on the spot, and fatbins made to order."""

import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from cudalock.model.cuda import Kernels

FIXTURES = Path(__file__).parent.parent / "fixtures"


@cache
def library(source="int answer(void) { return 42; }", *flags):
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "library.so")
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", output, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return output.read_bytes()


def container(targets, header_size=64, ptx_isa=(0, 0), payload=16):
    """One fatbin container, for targets written like `8.0 9.0a ptx:9.0`."""
    kernels = Kernels.parse(targets)
    entries = b""
    for kind, archs in ((2, kernels.sass), (1, kernels.ptx)):
        for arch in archs:
            number = arch.capability.major * 10 + arch.capability.minor
            flags = {"": 0, "a": 0x100000, "f": 0x200000}[arch.suffix]
            fields = (kind, header_size, payload, *reversed(ptx_isa), number, flags)
            header = struct.pack("<H2xIQ8xHHI8xQ", *fields)
            entries += header.ljust(header_size, b"\0") + b"\xff" * payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def gpu_library(fatbin, *flags):
    return library(_fatbin_source(fatbin), *flags)


def _fatbin_source(fatbin):
    data = ",".join(map(str, fatbin))
    attributes = 'section(".nv_fatbin"), aligned(8), used'
    return f"__attribute__(({attributes})) const unsigned char f[] = {{{data}}};"


_TRAITS = {
    "numpy1": 'const char *numpy = "numpy.core._multiarray_umath";',
    "numpy2": 'const char *core = "numpy._core._multiarray_umath";',
    "glibc2.25": "long getrandom(void*, long, int); long r(void) { return getrandom(0, 0, 0); }",
}


@cache
def described(path, description):
    """A library, from words that each give it one trait.

    `module`, `numpy1`, `numpy2`, `glibc2.25`, `execstack`; `libx.so.1` is needed; `rpath:FOLDER`;
    `gpu:8.0,ptx:8.0` is a container, whose PTX has the version of an `isa:8.7` before it;
    `+name` is defined, `?name` is used weakly, and any other word is a symbol that is used.
    """
    name = path.rpartition("/")[2]
    source, flags, fatbin, isa = [], [f"-Wl,-soname,{name}"], b"", (0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        for number, word in enumerate(description.split()):
            kind, _, value = word.partition(":")
            if word in _TRAITS:
                source.append(_TRAITS[word])
            elif word == "module":
                source.append(f"void PyInit_{name.partition('.')[0]}(void) {{}}")
            elif word == "execstack":
                flags.append("-Wl,-z,execstack")
            elif kind == "rpath":
                flags.append(f"-Wl,--enable-new-dtags,-rpath,{value}")
            elif kind == "isa":
                isa = tuple(map(int, value.split(".")))
            elif kind == "gpu":
                fatbin += container(value.replace(",", " "), ptx_isa=isa)
            elif ".so" in word:
                Path(scratch, word).write_bytes(library("", f"-Wl,-soname,{word}"))
                flags += ["-Wl,--no-as-needed", f"{scratch}/{word}"]
            elif word.startswith("+"):
                source.append(f"void {word[1:]}(void) {{}}")
            else:
                symbol, weak = word.lstrip("?"), "__attribute__((weak))" * word.startswith("?")
                source.append(f"{weak} void {symbol}(void); void *use{number} = {symbol};")
        return library("\n".join([*source, _fatbin_source(fatbin) if fatbin else ""]), *flags)


def libraries(*lines):
    """The files of a wheel, from lines of `PATH: DESCRIPTION`."""
    pairs = (line.split(":", 1) for line in lines)
    return {path: described(path, description) for path, description in pairs}
