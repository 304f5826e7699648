"""One folder of bytecode for environments that follow each other at one path."""

from collections.abc import Mapping
from pathlib import Path

from cudalock.install.prefix.installed import Installed


class Bytecode:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._made_from: dict[str, str] = {}

    def prepare(self, prefix: Path, files: Mapping[str, str]) -> None:
        """Deletes that of the packages whose file, in `files`, has changed.

        Python goes by a source's size and second, which two releases can share.
        """
        moved = {name for name, file in files.items() if self._made_from.get(name, file) != file}
        self._made_from |= files
        if not moved:
            return
        installed = Installed.at(prefix)
        for name in moved & installed.files.keys():
            for folder in {Path(installed.locate(name, p)).parent for p in installed.files[name]}:
                for file in self._of(folder).glob("*.pyc"):
                    file.unlink()

    def has_any_of(self, folder: Path) -> bool:
        return self._of(folder).is_dir()

    def unloaded(self, installed: Installed) -> set[str]:
        """Returns the packages that have Python sources, of which none has been imported."""
        found = set()
        for name, paths in installed.files.items():
            sources = [path for path in paths if path.endswith(".py")]
            # Each of its top modules counts: matplotlib's outermost file is `pylab.py`.
            deepest_first = sorted(sources, key=lambda path: -path.count("/"))
            depths = {path.partition("/")[0]: path.count("/") for path in deepest_first}
            outermost = (p for p in sources if p.count("/") == depths[p.partition("/")[0]])
            tops = (Path(installed.locate(name, path)) for path in outermost)
            is_loaded = any(any(self._of(t.parent).glob(f"{t.stem}.*.pyc")) for t in tops)
            if sources and not is_loaded and all("/" in p or p in sources for p in paths):
                found.add(name)
        return found

    def _of(self, folder: Path) -> Path:
        return self.folder.joinpath(*folder.absolute().parts[1:])
