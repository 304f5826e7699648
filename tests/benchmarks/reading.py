"""The cost of reading binaries."""

import io
import random
import shutil
import struct
import sys
import zipfile
from dataclasses import replace

from elftools.elf.elffile import ELFFile

from benchmarks.measuring import CUDALOCK, CUTOFF, HOST, measure
from support.index import Index
from support.native import container, described
from support.packages import wheel

MIB = 1 << 20

READ_TORCH = """
from cudalock.files import cache_dir
from cudalock.net.settings import load_settings
from cudalock.sources.repository import Repository
from cudalock.sources.wheels.readings import Readings

with Repository(load_settings(), cache_dir(), print) as repository:
    name = "torch-2.8.0-cp311-cp311-manylinux_2_28_x86_64.whl"
    file = next(file for file in repository.indexes.files("torch") if file.name == name)
    Readings(repository).torch_build(file, None)
"""


def huge_wheel(megabytes):
    """Its one library is small, with a `.nv_fatbin` of that size appended."""
    head = bytearray(described("huge/libhuge.so", "gpu:8.0"))
    elf = ELFFile(io.BytesIO(head))
    header = elf["e_shoff"] + elf.get_section_index(".nv_fatbin") * elf["e_shentsize"]
    piece = container("8.0", payload=MIB)
    piece = piece[: -MIB // 16] + random.Random(0).randbytes(MIB // 16)
    struct.pack_into("<QQ", head, header + 24, len(head), len(piece) * megabytes)
    small = wheel("huge", tag="py3-none-manylinux1_x86_64")
    buffer = io.BytesIO(small.data)
    with (
        zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("huge/libhuge.so", "w", force_zip64=True) as member,
    ):
        member.write(head)
        for _ in range(megabytes):
            member.write(piece)
    return replace(small, data=buffer.getvalue())


def run(folder, options):
    index, resolve = Index(), (CUDALOCK, "resolve", *HOST, f"--exclude-newer={CUTOFF}")
    index.publish(huge_wheel(1024))
    commands = {
        "resolve a 1 GiB library on loopback": [*resolve, "huge", "--index-url", index.url],
        "read torch 2.8.0's libraries": [sys.executable, "-c", READ_TORCH],
    }
    for request in ("torch torchvision torchaudio", "torch==2.8.0 torchao torchcodec"):
        commands[f"resolve {request}"] = [*resolve, *request.split()]
    for label, command in commands.items():
        for state in ("first", "again"):
            (folder / "pylock.toml").unlink(missing_ok=True)
            print(f"{label:<40} {state} {measure(command, folder, CUDALOCK_CACHE_DIR='cache')}")
        shutil.rmtree(folder / "cache")
    index.close()
