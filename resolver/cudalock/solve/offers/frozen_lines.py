"""The lines of a requirements file that no index can serve as they stand."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import CudalockError
from cudalock.facts.distributions import distribution_of, well_known
from cudalock.facts.freezes import MEDDLES, Kind, detail_of, is_a, with_post_releases
from cudalock.facts.packages import GPU_NAME
from cudalock.facts.unindexed import unindexed
from cudalock.host.platforms import Interpreter
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.project.collected import Writer
from cudalock.solve.offers.releases import FilePolicy, Release, group_releases
from cudalock.solve.offers.rewrites import Item, Rewrites, respecified
from cudalock.sources.source import Source

_SYSTEMS = {"windows": "Windows", "macos": "macOS"}
_WHEELS_OF = {"windows": "win", "macos": "macosx", "linux": "linux"}
_OF_DEBIAN = re.compile(r"===?(\d[\d.]*?)[+.]?(dfsg|ds|ubuntu|nmu|deb)[\w.+]*")
_UNVERSIONED = re.compile(r"==0(\.0)*")


class FrozenLines:
    """An index that fails changes nothing, which leaves it to the solver to report."""

    def __init__(self, rewrites: Rewrites, request: Request, host: Host, source: Source) -> None:
        self._rewrites, self._source = rewrites, source
        self._system = host.platform.partition("-")[0]
        self._interpreter = Interpreter(host)
        self._policy = FilePolicy(host, self._interpreter, request)

    def clean(self) -> None:
        """Makes the changes that hold whatever the Python."""
        self._each(self._other_platform, self._litter)
        self._beside_a_distros()
        frozen = [i.name for i in self._rewrites.wheels if i.listed.writer is Writer.TOOL]
        with Pool(CONNECTIONS) as pool:
            list(pool.map(self._fetch, frozen))
        self._each(self._standard, self._old_name, self._module_name, self._unindexed)
        self._each(self._unpublished, self._date)

    def fit_to_python(self) -> None:
        """Makes those that depend on the Python, which the host must have by now."""
        self._each(self._outgrown, self._compiled_guess)

    def _each(self, *rules: Callable[[Item], None]) -> None:
        for rule in rules:
            for item in self._rewrites.wheels:
                with suppress(CudalockError):
                    rule(item)

    def _fetch(self, name: str) -> None:
        with suppress(CudalockError):
            self._source.files(name)

    def _releases(self, name: str, specifier: SpecifierSet) -> list[Release]:
        releases = group_releases(name, self._source.files(name) or (), self._policy)
        return [each for each in releases if specifier.contains(each.version, prereleases=True)]

    def _named(self, item: Item) -> list[Release]:
        return self._releases(item.name, item.requirement.specifier)

    def _has_wheel(self, item: Item) -> bool:
        """Returns whether it has one for the target's Python."""
        return any(each.is_wheel and not each.verdict.causes for each in self._named(item))

    def _is_imported(self, item: Item, kind: Kind) -> bool:
        return self._rewrites.imports(detail_of(item.name, kind) or item.name)

    def _other_platform(self, item: Item) -> None:
        system = detail_of(item.name, Kind.PLATFORM)
        if system and system != self._system:
            self._rewrites.leave_out(item, f"only for {_SYSTEMS[system]}")

    def _litter(self, item: Item) -> None:
        if is_a(item.name, Kind.MEDDLER):
            self._rewrites.leave_out(item, MEDDLES)
        for kind, reason in ((Kind.CONDA, "conda's own"), (Kind.DISTRO, "a distro's own")):
            if not is_a(item.name, kind):
                continue
            is_unmeant = item.listed.writer is Writer.TOOL and not self._is_imported(item, kind)
            is_pinned = str(item.requirement.specifier).startswith("==")
            if is_unmeant or (
                is_pinned and not self._is_imported(item, kind) and self._lacks(item)
            ):
                self._rewrites.leave_out(item, reason)

    def _lacks(self, item: Item) -> bool:
        return not self._named(item)

    def _beside_a_distros(self) -> None:
        """Every venv of Debian's has `pkg-resources`, so that shows no system's Python."""
        names = {each.name.lower() for each in self._rewrites.as_read.requirements}
        if not any(is_a(name, Kind.DISTRO) for name in names - {"pkg-resources", "pkg_resources"}):
            return
        for item in self._rewrites.wheels:
            is_known = item.listed.writer is Writer.TOOL and is_a(item.name, Kind.SYSTEM)
            if is_known and not self._is_imported(item, Kind.SYSTEM):
                self._rewrites.leave_out(item, "a distro's own")

    def _standard(self, item: Item) -> None:
        """A backport with a wheel is harmless, and the library comes first on the path anyway."""
        names = {item.requirement.name, item.name.replace("-", "_")}
        if not names.isdisjoint(sys.stdlib_module_names) and not self._has_wheel(item):
            self._rewrites.leave_out(item, "part of Python")

    def _old_name(self, item: Item) -> None:
        old, versions = item.requirement, item.requirement.specifier
        if name := detail_of(item.name, Kind.PLACEHOLDER):
            if not any(each.sample.is_wheel for each in self._named(item)):
                self._rewrites.read_as(item, respecified(old, "", name), "the package's real name")
        elif name := detail_of(item.name, Kind.RENAMED):
            if not any(each.has_native_wheel or each.has_pure_wheel for each in self._named(item)):
                self._rename(item, name, versions)
        elif (
            self._system == "windows"
            and (name := detail_of(item.name, Kind.WINDOWS))
            and not any(each.has_native_wheel for each in self._named(item))
        ):
            self._rename(item, name, with_post_releases(versions))

    def _rename(self, item: Item, name: str, versions: SpecifierSet) -> None:
        if self._releases(name, versions):
            new = respecified(item.requirement, versions, name)
            self._rewrites.read_as(item, new, "only that name has a wheel for this target")

    def _outgrown(self, item: Item) -> None:
        versions, name = item.requirement.specifier, detail_of(item.name, Kind.RENAMED)
        if name and not str(versions).startswith("==") and not self._has_wheel(item):
            self._rename(item, name, versions)

    def _module_name(self, item: Item) -> None:
        usual = None if item.requirement.specifier else distribution_of(item.requirement.name)
        is_other = usual and usual.package != item.name and "." not in item.requirement.name
        if usual and is_other and not item.listed.is_built and self._lacks(item):
            new = respecified(item.requirement, "", usual.package)
            self._rewrites.read_as(item, new, "the package that has that module")

    def _unindexed(self, item: Item) -> None:
        if not (known := unindexed(item.requirement)) or any(map(self._is_own, self._named(item))):
            return
        if self._rewrites.may_import(known.module):
            self._rewrites.read_as(item, known.requirement, "its makers publish it there")
        elif item.listed.writer is Writer.TOOL or self._rewrites.as_read.is_inferred:
            self._rewrites.leave_out(item, "installed from elsewhere, and never imported")

    def _is_own(self, release: Release) -> bool:
        """Whether it has a wheel for this system, as no namesake on PyPI does."""
        return release.sample.is_wheel and not self._is_for_other_systems(release)

    def _unpublished(self, item: Item) -> None:
        if item.listed.writer is not Writer.TOOL:
            return
        rewrites, versions = self._rewrites, str(item.requirement.specifier)
        is_known = item.name in well_known()
        if named := self._named(item):
            is_needed = is_known or GPU_NAME.search(item.name) or is_a(item.name, Kind.FOLLOWER)
            is_foreign = not is_needed and all(map(self._is_for_other_systems, named))
            if is_foreign and not rewrites.imports(item.name):
                rewrites.leave_out(item, "only for another system")
        elif is_known and (match := _OF_DEBIAN.fullmatch(versions)):
            new = respecified(item.requirement, f"=={match[1]}")
            rewrites.read_as(item, new, "a distro's build of that release")
        elif is_known and _UNVERSIONED.fullmatch(versions):
            rewrites.read_as(item, respecified(item.requirement), "its build had no version")
        elif is_known or rewrites.imports(item.name):
            return
        elif _UNVERSIONED.fullmatch(versions):
            rewrites.leave_out(item, "built on another machine, with no version")
        elif item.listed.is_built and not self._source.files(item.name):
            rewrites.leave_out(item, "another tool installed it, and no index has it")

    def _is_for_other_systems(self, release: Release) -> bool:
        tags = [file.name.rpartition("-")[2] for file in release.files if file.is_wheel]
        is_ours = (tag.startswith(("any", _WHEELS_OF[self._system])) for tag in tags)
        is_linux = self._system == "linux" and any("linux" in tag for tag in tags)
        return len(tags) == len(release.files) and not (is_linux or any(is_ours))

    def _date(self, item: Item) -> None:
        """conda names a build folder after the time, when the newest release was the likeliest."""
        if (moment := item.listed.built) and not item.requirement.specifier:
            finals = (r for r in self._named(item) if not (r.version.is_prerelease or r.on_request))
            then = next((r for r in finals if r.published and r.published <= moment), None)
            item.preferred = then.version.public if then else ""

    def _compiled_guess(self, item: Item) -> None:
        """A guess at the version is no reason to compile."""
        if item.listed.built and item.preferred:
            own = self._releases(item.name, SpecifierSet(f"=={Version(item.preferred)}"))
            if all(each.verdict.causes or each.must_compile for each in own):
                item.preferred = ""
