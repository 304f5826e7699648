"""What a Windows DLL or extension module asks of the loader."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from packaging.version import Version

from cudalock.binary.elf import MalformedBinary, Span

MAGIC = b"MZ"

_AMD64 = 0x8664
_IMPORTS, _RESOURCES = 1, 2
_FATBIN = b".nv_fatb"  # A section's name has at most eight bytes.


@dataclass(frozen=True)
class Dll:
    needed: tuple[str, ...]
    """In lower case. Those that are loaded on first use are left out, since it loads without."""
    linker: Version
    """For Microsoft's, the version of the toolset."""
    fatbin: Span | None


def read_dll(file: IO[bytes]) -> Dll | None:
    """None if it is for another processor. It takes a real file. Raises `MalformedBinary`."""
    with _image(file) as image:
        if image.FILE_HEADER.Machine != _AMD64:
            return None
        image.parse_data_directories([_IMPORTS], import_dllnames_only=True)
        imports = getattr(image, "DIRECTORY_ENTRY_IMPORT", ())
        spans = (
            (section.PointerToRawData, min(section.Misc_VirtualSize, section.SizeOfRawData))
            for section in image.sections
            if section.Name == _FATBIN
        )
        header = image.OPTIONAL_HEADER
        return Dll(
            tuple(dict.fromkeys(each.dll.decode(errors="replace").lower() for each in imports)),
            Version(f"{header.MajorLinkerVersion}.{header.MinorLinkerVersion}"),
            next(spans, None),
        )


def file_version(file: IO[bytes]) -> Version | None:
    """Its major and minor numbers. Raises `MalformedBinary`."""
    with _image(file) as image:
        image.parse_data_directories([_RESOURCES])
        for info in getattr(image, "VS_FIXEDFILEINFO", ()):
            return Version(f"{info.FileVersionMS >> 16}.{info.FileVersionMS & 0xFFFF}")
    return None


@contextmanager
def _image(file: IO[bytes]) -> Iterator[Any]:
    """The file is mapped, so that only its headers and tables come into memory."""
    import pefile  # Slow to load, and only Windows' wheels need it.

    file.flush()
    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            file.seek(0, os.SEEK_END)  # On Windows, mapping moves the file beneath its buffer.
            yield pefile.PE(data=data, fast_load=True)
    except (pefile.PEFormatError, ValueError, AttributeError, IndexError) as error:
        raise MalformedBinary(f"not a readable DLL: {error}") from error
