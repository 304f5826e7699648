"""How the loader would resolve the required libraries of an installed environment."""

import fnmatch
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import Self

from cudalock.binary.elf import Library, MalformedBinary, read_library
from cudalock.facts.torch import family
from cudalock.install.prefix.conda_meta import linked_files, shared_libraries
from cudalock.install.prefix.layout import distributions, recorded_files
from cudalock.lock.loader import loader_files
from cudalock.model import sonames, symbols
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import Helped, Loading
from cudalock.pysource.modules import (
    added_folders,
    is_path_file,
    module_paths,
    prefixes,
    public_modules,
)


@dataclass
class Chain:
    """What it takes to load one required library. Paths are in the order to load them."""

    package: str
    name: str
    """Its path in the wheel, or the soname of one that is opened by name."""
    path: str = ""
    own: list[str] = field(default_factory=list)
    """The libraries of its own wheel that no run path leads to."""
    preloads: list[str] = field(default_factory=list)
    """The libraries of other wheels that no run path leads to, and torch does not load."""
    sonames: list[str] = field(default_factory=list)
    """Everything outside its wheel that the loader has to find by name, the driver aside."""
    links_torch: bool = False
    links_driver: bool = False


class Installed:
    def __init__(self, found: Mapping[str, Distribution], prefix: Path | None = None) -> None:
        self.distributions = found
        self.shared = shared_libraries(prefix) if prefix else {}
        """The libraries of a conda environment, by name."""
        linked = linked_files(prefix) if prefix else set()
        self.hashes = {name: self._shipped(name, linked) for name in found}
        self.files = {name: list(paths) for name, paths in self.hashes.items()}
        self._read = cache(_read)  # Many chains pass through the same libraries.

    @classmethod
    def at(cls, prefix: Path) -> Self:
        return cls(distributions(prefix.absolute()), prefix)

    def upon(self, base: Mapping[str, Distribution], prefix: Path) -> "Installed":
        """Returns it with the packages of the environment that it is built on."""
        return Installed({**base, **self.distributions}, prefix) if base else self

    def _shipped(self, package: str, linked: set[str]) -> dict[str, str]:
        """Returns a package's files. A conda recipe may move or drop some that RECORD lists."""
        hashes = recorded_files(self.distributions[package])
        records = (path for path in hashes if path.endswith(".dist-info/RECORD"))
        if not (linked and any(self.locate(package, path) in linked for path in records)):
            return hashes
        return {
            path: digest
            for path, digest in hashes.items()
            if (file := self.locate(package, path)) in linked or os.path.exists(file)
        }

    def locate(self, package: str, path: str) -> str:
        return os.path.normpath(str(self.distributions[package].locate_file(path)))

    def owner(self, file: str) -> str:
        """Returns the package that installed a file, or an empty string."""
        inside = file.rpartition(f"-packages{os.sep}")[2].replace(os.sep, "/")
        return next((package for package, paths in self.files.items() if inside in paths), "")

    def provider(self, module: str) -> str:
        """Returns the package that has the longest start of a dotted name, or an empty string."""
        return next(filter(None, map(self._modules.get, reversed([*prefixes(module)]))), "")

    @cached_property
    def _modules(self) -> dict[str, str]:
        return {
            module: name for name, paths in self.files.items() for module in module_paths(paths)
        }

    def modules(self, package: str) -> list[str]:
        return public_modules(package, self.files[package], self._added_to_path)

    @cached_property
    def _added_to_path(self) -> list[str]:
        texts: list[str] = []
        for package, paths in self.files.items():
            for path in filter(is_path_file, paths):
                with suppress(OSError):
                    texts.append(Path(self.locate(package, path)).read_text("utf-8", "replace"))
        return added_folders(texts)

    def chains(self, loading: Mapping[str, Loading]) -> Iterator[Chain]:
        for package in sorted(set(loading) & set(self.files)):
            for pattern in loading[package].libraries:
                for name in fnmatch.filter(self.files[package], pattern):
                    chain = Chain(package, name, self.locate(package, name))
                    library = _read(chain.path, symbols.is_torchs)
                    chain.links_torch = bool(library.undefined) or package in family()
                    chain.links_torch |= any(map(sonames.is_torchs, library.needed))
                    loaded = set(self._loaded_by_torch if chain.links_torch else ())
                    self._follow(chain.path, chain, loaded)
                    yield chain
            for soname in loading[package].opens:
                chain = Chain(package, soname)
                self._find(soname, [], chain, set())
                yield chain

    @cached_property
    def _by_soname(self) -> dict[str, list[tuple[str, str]]]:
        found: dict[str, list[tuple[str, str]]] = {}
        for package in sorted(self.files, key=lambda name: (not name.startswith("nvidia-"), name)):
            for path in (p for p in self.files[package] if _is_library(p)):
                for soname in sonames.sonames_of(path):
                    found.setdefault(soname, []).append((package, self.locate(package, path)))
        for soname, file in self.shared.items():
            found.setdefault(soname, []).append(("", str(file)))
        return found

    @cached_property
    def _loaded_by_torch(self) -> set[str]:
        loaded: set[str] = set()
        for path in fnmatch.filter(self.files.get(TORCH, ()), "torch/lib/libtorch*.so"):
            if not path.endswith("_linalg.so"):  # torch opens that one when it is first used.
                self._follow(self.locate(TORCH, path), Chain(TORCH, path), loaded)
        return loaded

    def _follow(self, path: str, chain: Chain, loaded: set[str]) -> None:
        library, origin = self._read(path), os.path.dirname(path)
        folders = [
            folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
            for folder in library.run_paths
        ]
        for soname in library.needed:
            chain.links_driver |= sonames.is_drivers(soname)
            if not (sonames.is_everywhere(soname) or sonames.is_drivers(soname)):
                self._find(soname, folders, chain, loaded)

    def _find(self, soname: str, folders: list[str], chain: Chain, loaded: set[str]) -> None:
        if soname in loaded:
            return
        loaded.add(soname)
        reached = (os.path.normpath(os.path.join(folder, soname)) for folder in folders)
        offered = self._by_soname.get(soname, [])
        own = [path for package, path in offered if package == chain.package]
        if path := next(filter(os.path.isfile, reached), None):
            self._follow(path, chain, loaded)
        elif own:
            self._follow(own[0], chain, loaded)
            chain.own.append(own[0])
        elif not sonames.is_torchs(soname):
            chain.sonames.append(soname)
            if offered:
                self._follow(offered[0][1], chain, loaded)
                chain.preloads.append(offered[0][1])


def install_hook(
    installed: Installed,
    loading: Mapping[str, Loading],
    wheels: Sequence[str],
    base: Sequence[Path] = (),
) -> None:
    """Make the loader find what wheels need from other packages, if any needs the help.

    `base` has the folders of an environment that this one is built on.
    """
    lost = {chain.package for chain in installed.chains(loading) if chain.preloads}
    has_runtime = sonames.CXX_RUNTIME in installed.shared

    def helped(name: str) -> Helped:
        own = loading.get(name, Loading())
        is_native = name in wheels and any(map(sonames.is_library_file, installed.files[name]))
        own = own if name in lost else Loading(variables=own.variables)
        needs_runtime = has_runtime and is_native
        return Helped(
            installed.modules(name) if name in lost or needs_runtime else (), own, needs_runtime
        )

    names = [name for name in dict.fromkeys([*wheels, *loading]) if name in installed.files]
    for file, data in loader_files(map(helped, names), base).items():
        Path(installed.locate(names[0], file)).write_bytes(data)


def _is_library(path: str) -> bool:
    return sonames.is_library_file(path) or sonames.is_dll(path)


def needed_by(path: Path) -> Sequence[str]:
    return _read(str(path)).needed


def _read(path: str, keep: Callable[[str], bool] | None = None) -> Library:
    """Returns a library, or an empty one if it is missing or damaged. Loading it says so."""
    try:
        with open(path, "rb") as file:
            return read_library(file, keep)
    except (OSError, MalformedBinary):
        return Library()
