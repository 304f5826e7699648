"""Installed by cudalock: loads the libraries that a package needs from other packages.

Some packages link against NVIDIA's libraries without saying where they are. The loader reuses a
library that is already loaded, so those are loaded just before the package is first imported.
Each line of the table beside this file has a subject, a verb, and its object:

    MODULE follow PATTERN   load what these libraries need, and no run path leads to
    MODULE open SONAME      load that library, after what it needs
    MODULE show DLL         on Windows, load it, and put its folder where the loader looks
    MODULE load PATH        load that file
    SONAME with PATTERN     load these files of its folder too, which it opens and cannot find
    NAME set PATH           lead a package to a compiler, unless the user has set another
    NAME set FLAG=PATH      the same, for a variable that holds flags
    - leave REGEX           the sonames that are the system's or the driver's
    - look FOLDER           another that has packages, which is the base's

Paths are from this folder.
"""

from __future__ import annotations

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def dynamic_section(path: str) -> tuple[list[str], list[str]]:
    """The sonames that a 64-bit little-endian ELF file needs, and its run paths."""
    import mmap
    import struct

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start, size, count = struct.unpack_from("<32xQ14xHH", data)
        # Each program header's type, offset, address and size in the file.
        parts = [struct.unpack_from("<I4xQQ8xQ", data, start + n * size) for n in range(count)]
        spans = (data[at : at + length] for kind, at, _, length in parts if kind == 2)
        entries = list(struct.iter_unpack("<QQ", next(spans, b"")))
        entries = entries[: [tag for tag, _ in entries].index(0)]
        table = dict(entries)[5]  # DT_STRTAB is an address.
        table += next(at - to for kind, at, to, n in parts if kind == 1 and to <= table < to + n)

        def texts(*tags: int) -> list[str]:
            starts = (table + value for tag, value in entries if tag in tags)
            return [os.fsdecode(data[each : data.find(b"\0", each)]) for each in starts]

        origin = os.path.dirname(path)
        folders = ":".join(texts(15, 29)).replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        return texts(1), list(filter(None, folders.split(":")))


class Search:
    """For one import."""

    def __init__(self, left: str, folders: list[str], companions: list[tuple[str, str]]) -> None:
        import glob
        import re

        self.folders = folders
        self.companions = companions
        self.is_left = re.compile(left).fullmatch
        self.seen: set[str] = set()
        self.own = ""
        self.owners: dict[str, str] = {}
        """The RECORD of each library, NVIDIA's first and conda's last."""
        records = self.files(os.path.join("*.dist-info", "RECORD"))
        for record in sorted(records, key=lambda r: not r.split(os.sep)[-2].startswith("nvidia_")):
            site = os.path.dirname(os.path.dirname(record))
            with open(record, encoding="utf-8", errors="replace") as rows:
                for path in (
                    row.partition(",")[0] for row in rows if ".so" in row or ".dll" in row
                ):
                    self.owners.setdefault(os.path.normpath(os.path.join(site, path)), record)
        if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
            for path in sorted(glob.glob(os.path.join(glob.escape(sys.prefix), "lib", "*.so*"))):
                self.owners.setdefault(path, "conda")

    def files(self, pattern: str) -> list[str]:
        import glob

        found = (glob.glob(os.path.join(glob.escape(each), pattern)) for each in self.folders)
        return [path for paths in found for path in sorted(paths)]

    def follow(self, pattern: str) -> list[str]:
        """The libraries to load, in order. What torch loads for an extension is left to it."""
        found = []
        for path in self.files(pattern):
            self.own = self.owners.get(path, "")
            if any(each.startswith(("libtorch", "libc10")) for each in dynamic_section(path)[0]):
                for library in self.files("torch/lib/libtorch*.so"):
                    if not library.endswith("_linalg.so"):  # torch opens that one on first use.
                        self.needed_by(library)
            found += self.needed_by(path)
        return found

    def needed_by(self, path: str) -> list[str]:
        sonames, folders = dynamic_section(path)
        return [library for soname in sonames for library in self.open(soname, folders)]

    def open(self, soname: str, folders: list[str]) -> list[str]:
        if soname in self.seen or self.is_left(soname):
            return []
        self.seen.add(soname)
        reached = (os.path.normpath(os.path.join(folder, soname)) for folder in folders)
        offered = [p for p in self.owners if (os.path.basename(p) + ".").startswith(soname + ".")]
        offered = [p for p in offered if not soname.endswith(".so") or p.endswith(".so")]
        for path in (
            *filter(os.path.isfile, reached),
            *(p for p in offered if self.owners[p] == self.own),
        ):
            return [*self.needed_by(path), *self.beside(soname, path)]
        if not offered or soname.startswith(("libtorch", "libc10")):
            return []
        return [*self.needed_by(offered[0]), *self.beside(soname, offered[0]), offered[0]]

    def beside(self, soname: str, path: str) -> list[str]:
        """Returns the files that a library will open by name, though no run path leads to them.

        A package that would see to that itself, as CuPy does, skips a library that we have loaded.
        """
        import glob

        folder = glob.escape(os.path.dirname(path))
        patterns = (pattern for name, pattern in self.companions if name == soname)
        return [file for each in patterns for file in glob.glob(os.path.join(folder, each))]

    def show(self, dll: str) -> list[str]:
        """NVIDIA's DLLs need each other's, so for one of those every such folder is shown.

        Extension modules look in the added folders, and libraries that load others in PATH.
        System32 and a toolkit that a package adds may come before either, so the DLL is returned
        to be loaded by its path.
        """
        dlls = [path for path in self.owners if path.endswith(".dll")]
        nvidias = [p for p in dlls if self.owners[p].split(os.sep)[-2].startswith("nvidia_")]
        wanted = [path for path in dlls if os.path.basename(path).lower() == dll][:1]
        for folder in map(os.path.dirname, nvidias if set(wanted) & set(nvidias) else wanted):
            if folder not in self.seen:
                self.seen.add(folder)
                os.environ["PATH"] = folder + os.pathsep + os.environ.get("PATH", "")
                if hasattr(os, "add_dll_directory"):
                    os.add_dll_directory(folder)
        return wanted


class Preloader:
    def __init__(self) -> None:
        self.pending: dict[str, list[tuple[str, str]]] = {}
        self.folders = [HERE]
        self.companions: list[tuple[str, str]] = []
        with open(os.path.join(HERE, f"{__name__}.txt"), encoding="utf-8") as table:
            for line in table:
                name, verb, text = line.rstrip("\n").split(" ", 2)
                if verb == "set":
                    flag, _, path = text.rpartition("=")
                    path = os.path.join(HERE, path)
                    os.environ.setdefault(name, f'{flag}="{path}"' if flag else path)
                elif verb == "look":
                    self.folders.append(text)
                elif verb == "with":
                    self.companions.append((name, text))
                elif verb == "leave":
                    self.left = text
                else:
                    self.pending.setdefault(name, []).append((verb, text))

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        search = None
        for verb, text in self.pending.pop(name, ()):
            # Most programs never get here, and these are slow to import.
            import contextlib
            import ctypes

            libraries = [os.path.join(HERE, text)] if verb == "load" else []
            # If one cannot be read or loaded, the package's own error says more than ours would.
            with contextlib.suppress(Exception):
                if verb != "load":
                    search = search or Search(self.left, self.folders, self.companions)
                    if verb == "show":
                        libraries = search.show(text)
                    else:
                        libraries = (
                            search.follow(text) if verb == "follow" else search.open(text, [])
                        )
            for library in libraries:
                with contextlib.suppress(OSError):
                    ctypes.CDLL(library)


sys.meta_path.insert(0, Preloader())
