"""Reading a lock, and checking it against a host."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.pylock import (
    Package,
    PackageArchive,
    PackageSdist,
    PackageVcs,
    PackageWheel,
    Pylock,
    PylockValidationError,
    is_valid_pylock_path,
)

from cudalock.errors import BadInput
from cudalock.facts.compilers import can_be_fetched
from cudalock.files import read_toml
from cudalock.host import rules
from cudalock.host.platforms import macos_misfit
from cudalock.lock_format import check_format
from cudalock.model.causes import Allowances, Cause, Verdict
from cudalock.model.compilers import Build
from cudalock.model.conda import VARIABLE_NAME, CondaPackage
from cudalock.model.day import Day
from cudalock.model.host import Host, Python
from cudalock.model.libtorch import Libtorch, Wrapper, matching
from cudalock.model.needs import Loading, Needs
from cudalock.model.problems.host import LockForOtherPlatform, NoGpu
from cudalock.model.request import BuiltOn, Observation
from cudalock.urls import GitUrl, filename

DEFAULT_PATH = Path("pylock.toml")
LOADER = "cudalock-loader"


@dataclass(frozen=True)
class PackageNeeds:
    package: str
    version: str
    needs: Needs
    loading: Loading


class LockedFile(NamedTuple):
    name: str
    url: str | None
    path: str | None
    """The path from the lock's folder."""
    sha256: str
    size: int | None


@dataclass(frozen=True)
class Lock:
    path: Path
    """Where it is, or is to be written."""
    table: Mapping[str, Any] = field(repr=False)
    """The whole file. It is shared, so none of it may be changed."""
    pylock: Pylock
    platform: str
    python: Python
    requested: tuple[str, ...]
    """The names of the Python and conda packages that the user asked for."""
    use_gpu: bool
    """Whether it was made to run on a GPU."""
    day: Day | None
    allow: Allowances
    needs: tuple[PackageNeeds, ...]
    builds: tuple[Build, ...]
    libtorch: Libtorch | None
    wrappers: tuple[Wrapper, ...]
    conda: tuple[CondaPackage, ...]
    variables: dict[str, str]
    """The variables that activating a conda environment sets."""
    request: Mapping[str, Any]
    fingerprint: str
    hosts: tuple[Mapping[str, Any], ...]
    taken: Mapping[str, Sequence[str]]
    """The packages that a search of the project found, by the file that asks for them."""
    import_from: tuple[str, ...]
    """The project's folders that its environment has on `sys.path`."""
    flags: Mapping[str, Any] | None
    """The flags that were typed. It is None for a lock from before they were kept."""
    other_indexes: frozenset[str]
    """A mark for each index, other than the default, that it was made with."""
    secret_links: frozenset[str]
    """The packages whose URLs lack a token or a signature."""
    base: BuiltOn | None
    observed: tuple[Observation, ...]
    loader: LockedFile | None
    """The wheel that gives other installers our help for the loader. It is not in `pylock`."""

    @property
    def loading(self) -> dict[str, Loading]:
        return {each.package: each.loading for each in self.needs if each.loading != Loading()}

    @property
    def toolchains(self) -> set[str]:
        """The names of those that it asks something of."""
        return {toolchain.name for each in self.needs for toolchain in each.needs.toolchains}

    @property
    def built(self) -> set[str]:
        """The packages that cudalock compiles itself."""
        return {build.package for build in self.builds}

    @property
    def late_builds(self) -> list[Build]:
        """What compiles CUDA sources as it runs, with an nvcc that no locked package has."""
        tools = ((each.package, tool) for each in self.needs for tool in each.needs.compilers)
        return [Build(package, tool.cuda, ()) for package, tool in tools if tool.cuda]

    def place(self, path: str) -> Path:
        """Returns the absolute form of a path in the lock, which is from the lock's folder."""
        return (self.path.parent / path).resolve()

    def loader_data(self) -> bytes | None:
        """Returns the loader's wheel, or None unless that is beside the lock, unchanged."""
        if self.loader and (path := self.path.with_name(self.loader.name)).is_file():
            data = path.read_bytes()
            return data if hashlib.sha256(data).hexdigest() == self.loader.sha256 else None
        return None

    def url_of(self, file: LockedFile) -> str:
        return file.url or self.place(str(file.path)).as_uri()

    def check(self, host: Host, *, gpu: bool = True) -> Verdict:
        """Returns whether `host` can run it; without `gpu`, whether it can load it."""
        if host.platform != self.platform:
            return Verdict((Cause(LockForOtherPlatform(self.platform, host.platform)),))
        use_gpu = gpu and self.use_gpu
        verdict = Verdict()
        for package in self.pylock.packages if host.distro and not host.is_linux else ():
            name = file.name if (file := package_file(package)) else ""
            if name.endswith(".whl") and (newer := macos_misfit(name, host)):
                verdict |= Verdict((replace(newer, package=package.name),))
        for entry in self.needs:
            found = rules.judge(entry.package, entry.version, entry.needs, host, use_gpu=use_gpu)
            if use_gpu and entry.needs.cuda and host.lacks_gpu:
                cause = Cause(NoGpu(host.gpu_obstacle), entry.package, entry.version)
                found |= Verdict((cause,))
            tools = entry.needs.compilers if use_gpu and host.compilers else ()
            own = replace(host, python=self.python)
            lacks = (rules.missing_tool(t, own) for t in tools if not can_be_fetched(t, host))
            found |= Verdict(
                warnings=tuple(
                    replace(cause, package=entry.package, version=entry.version)
                    for cause in filter(None, lacks)
                )
            )
            verdict |= found.allowing(self.allow, entry.package)
        return verdict


def check_lock_name(path: Path) -> None:
    if not is_valid_pylock_path(path):
        raise BadInput(
            f"{path} is not a name that installers accept for a lock",
            hints=["use pylock.toml or pylock.NAME.toml"],
        )


def read_lock(path: Path) -> Lock:
    """Raises `BadInput`."""
    if not path.exists():
        raise BadInput(f"there is no lock at {path}", hints=["write one with `cudalock resolve`"])
    table = read_toml(path)
    check_lock_name(path)
    return _from_table(path, table)


def parse_lock(path: Path, text: str) -> Lock:
    """Returns the lock in a text that has just been made, and is to be written to `path`."""
    return _from_table(path, tomllib.loads(text))


def files_of(package: Package) -> list[PackageWheel | PackageSdist | PackageArchive]:
    return list(filter(None, (*(package.wheels or ()), package.sdist, package.archive)))


def is_editable(package: Package) -> bool:
    return bool(package.directory and package.directory.editable)


def git_url(source: PackageVcs) -> GitUrl:
    return GitUrl(source.url or "", source.commit_id, source.subdirectory or "")


def package_file(package: Package) -> LockedFile | None:
    """Returns the package's file, or None for a folder or a repository."""
    if not (file := next(iter(files_of(package)), None)):
        return None
    name = getattr(file, "name", None) or filename(file.url or file.path or "")
    return LockedFile(name, file.url, file.path, file.hashes.get("sha256", ""), file.size)


def standard_part(path: Path, table: Mapping[str, Any]) -> Pylock:
    """Returns what PEP 751 defines of any tool's lock. Raises `BadInput`."""
    check_format(path, table)
    try:
        return Pylock.from_dict(table)
    except PylockValidationError as error:
        raise BadInput(f"{path} is not a valid lock: {error}") from error


def _from_table(path: Path, table: Mapping[str, Any]) -> Lock:
    pylock = standard_part(path, table)
    tool = (pylock.tool or {}).get("cudalock")
    if not isinstance(tool, dict):
        raise BadInput(
            f"{path} has no [tool.cudalock] table, so what it needs of a host is unknown",
            hints=["write the lock with `cudalock resolve`"],
        )
    if "format" not in tool:
        raise BadInput(f"{path}: [tool.cudalock] lacks the key 'format'")
    try:
        return _from_tool_table(path, table, pylock)
    except KeyError as error:
        raise BadInput(f"{path}: [tool.cudalock] lacks the key {error}") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise BadInput(f"{path}: [tool.cudalock] is damaged: {error}") from error


def _built_on(table: Mapping[str, Any]) -> BuiltOn:
    versions = tuple((name, str(version)) for name, version in table["packages"].items())
    return BuiltOn(str(table["python"]), versions)


def _from_tool_table(path: Path, table: Mapping[str, Any], pylock: Pylock) -> Lock:
    tool = table["tool"]["cudalock"]
    target = tool["hosts"][0]
    builds = tuple(map(Build.from_table, tool.get("builds", ())))
    sources = {each.name for each in pylock.packages if not each.wheels}
    if stray := [build.package for build in builds if build.package not in sources]:
        raise ValueError(f"it has a build of {stray[0]}, and no source of that")
    loader = next((each for each in pylock.packages if each.name == LOADER), None)
    return Lock(
        path=path,
        table=table,
        pylock=replace(pylock, packages=[each for each in pylock.packages if each is not loader]),
        platform=str(target["platform"]),
        python=Python.parse(target["python"]),
        requested=tuple(map(str, tool["requested"])),
        use_gpu=bool(tool["gpu"]),
        day=Day.parse(str(tool["request"]["as-of"])) if "as-of" in tool["request"] else None,
        allow=Allowances.parse(tool["request"].get("allow", ())),
        needs=tuple(
            PackageNeeds(
                entry["package"],
                entry["version"],
                Needs.from_table(entry),
                Loading.from_table(entry),
            )
            for entry in tool.get("needs", ())
        ),
        builds=builds,
        libtorch=Libtorch.from_table(tool["libtorch"]) if "libtorch" in tool else None,
        wrappers=tuple(map(Wrapper.from_table, tool.get("wrappers", ()))),
        request=dict(tool["request"]),
        fingerprint=str(tool.get("fingerprint", "")),
        hosts=tuple(map(dict, tool["hosts"])),
        taken={file: list(map(str, names)) for file, names in dict(tool.get("taken", {})).items()},
        import_from=tuple(matching(r"[^\0]+", each) for each in tool.get("import-from", ())),
        flags=dict(tool["flags"]) if "flags" in tool else None,
        other_indexes=frozenset(map(str, tool.get("other-indexes", ()))),
        secret_links=frozenset(map(str, tool.get("secret-links", ()))),
        base=_built_on(tool["base"]) if "base" in tool else None,
        observed=tuple(map(Observation.from_table, tool.get("observed", ()))),
        loader=package_file(loader) if loader else None,
        conda=tuple(map(CondaPackage.from_table, tool.get("conda", ()))),
        variables={
            matching(VARIABLE_NAME, name): matching(r"[^\0]*", value)
            for name, value in tool.get("variables", {}).items()
        },
    )
