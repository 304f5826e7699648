"""What Python's packaging standards make of a host: wheel tags and marker values."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.model.causes import Cause, Code
from cudalock.model.host import Host, Python
from cudalock.model.problems.host import TooOld
from cudalock.model.wheel_names import wheel_name

ASSUMED_GLIBC = Version("2.28")
OLDEST_PYTHON = Python(7)
"""uv has no download of it, so it is only for what no other Python runs, such as TensorFlow 1."""
PYTHONS = tuple(map(Python, range(8, 16)))
"""The Pythons that a fix may move to."""
ASSUMED_MACOS = Version("14")
MACOS_RELEASES = ("11", "12", "13", "14", "15", "26", "27")
"""The releases of macOS that a fix may move to."""
MACOS = "macos:"
"""It starts the `distro` of a Mac."""
_LATEST_PATCH = 99
_LEGACY_MANYLINUX = {"manylinux2014": 17, "manylinux2010": 12, "manylinux1": 5}


@dataclass(frozen=True)
class Platform:
    sys_platform: str
    system: str
    machine: str
    wheel_pattern: str
    """Matches the platform tags of this system and processor, whatever their version."""


PLATFORMS = {
    "linux-x86_64": Platform("linux", "Linux", "x86_64", r"linux.*_x86_64"),
    "linux-aarch64": Platform("linux", "Linux", "aarch64", r"linux.*_aarch64"),
    "windows-x86_64": Platform("win32", "Windows", "AMD64", r"win_amd64"),
    "macos-arm64": Platform("darwin", "Darwin", "arm64", r"macosx.*_(arm64|universal2)"),
    "macos-x86_64": Platform("darwin", "Darwin", "x86_64", r"macosx.*_(x86_64|intel|universal2?)"),
}


def parse_platform(text: str) -> str:
    """Any machine can be described, though only `PLATFORMS` can be resolved for."""
    if not re.fullmatch(r"[a-z]+-\w+", text.lower()):
        raise ValueError(f"unknown platform {text!r}; choose from {', '.join(PLATFORMS)}")
    return text.lower()


def parse_macos(text: str) -> str | None:
    """Returns a `distro`, or None for another system. Since 11, only the first number counts."""
    if not names_macos(text := text.lower()):
        return None
    if not (found := re.fullmatch(r"[a-z ]+[: -]?(10\.\d\d?|1[1-9]|[2-9]\d)(\.\d+)*", text)):
        raise ValueError(f"{text!r} is not a version of macOS such as {MACOS}15")
    return MACOS + found[1]


def names_macos(distro: object) -> bool:
    return bool(re.match(r"(?i)mac ?os|osx", str(distro)))


def macos_version(host: Host) -> Version:
    return (
        Version(str(host.distro).removeprefix(MACOS)) if names_macos(host.distro) else ASSUMED_MACOS
    )


def macos_floor(filename: str) -> Version | None:
    """Returns the oldest macOS that a wheel's tags promise to run on."""
    found = re.findall(r"macosx_(\d+)_(\d+)", _platforms(filename))
    return min((Version(f"10.{b}" if a == "10" else a) for a, b in found), default=None)


def macos_misfit(filename: str, host: Host) -> Cause | None:
    """Returns a cause with no package, if the wheel needs a newer macOS than the host's."""
    floor, own = macos_floor(filename), macos_version(host)
    if not (floor and floor > own):
        return None
    problem = TooOld(Code.NO_BUILD, "macOS", str(floor), str(own), not names_macos(host.distro))
    return Cause(problem, source=f"declared: {filename}")


def glibc_floor(filename: str) -> Version | None:
    """Returns the oldest glibc that a wheel's tags promise to run on."""
    platforms = _platforms(filename)
    minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)_", platforms)]
    minors += [minor for name, minor in _LEGACY_MANYLINUX.items() if f"{name}_" in platforms]
    return Version(f"2.{min(minors)}") if minors else None


class Interpreter:
    """The target's Python. Nothing here looks at the interpreter that is running."""

    def __init__(self, host: Host, *, any_version: bool = False) -> None:
        if host.platform not in PLATFORMS:
            hint = f"--platform takes {', '.join(PLATFORMS)}"
            raise BadInput(f"cannot resolve for platform {host.platform}", hints=[hint])
        self._host = host
        self._any_version = any_version
        self._ending_rank = cache(self._rank_of_ending)
        self._platform = PLATFORMS[host.platform]
        patch = host.python.patch
        self.version = Version(f"{host.python.series}.{_LATEST_PATCH if patch is None else patch}")

    @property
    def marker(self) -> Marker:
        """The marker that holds on every machine that a lock for this target suits."""
        return Marker(
            f"sys_platform == '{self._platform.sys_platform}'"
            f" and platform_machine == '{self._platform.machine}'"
            " and implementation_name == 'cpython'"
        )

    def satisfies(self, requires_python: SpecifierSet) -> bool:
        return self._any_version or requires_python.contains(self.version, prereleases=True)

    def surely_satisfies(self, requires_python: SpecifierSet) -> bool:
        """Returns False if no patch number was given and the series' first is excluded."""
        python = self._host.python
        return python.patch is not None or requires_python.contains(f"{python.series}.0")

    def evaluate(self, marker: Marker, extra: str, patch: int | None = None) -> bool:
        python = self._host.python
        version = str(self.version) if patch is None else f"{python.series}.{patch}"
        return marker.evaluate(
            {
                "extra": extra,
                "implementation_name": "cpython",
                "implementation_version": version,
                "os_name": "nt" if self._platform.system == "Windows" else "posix",
                "platform_machine": self._platform.machine,
                "platform_python_implementation": "CPython",
                "platform_release": "",
                "platform_system": self._platform.system,
                "platform_version": "",
                "python_full_version": version,
                "python_version": python.series,
                "sys_platform": self._platform.sys_platform,
            }
        )

    def rank(self, filename: str) -> int | None:
        """Returns how well a wheel fits, lowest best, or None if it does not."""
        # Most wheels are for other hosts, and share their endings with hundreds more.
        rank = self._ending_rank("-".join(filename.rsplit("-", 3)[1:]))
        return rank if rank is not None and wheel_name(filename).tags else None

    def _rank_of_ending(self, ending: str) -> int | None:
        ranks = (self._tags[tag] for tag in wheel_name(f"a-0-{ending}").tags if tag in self._tags)
        return min(ranks, default=None)

    def is_for_platform(self, filename: str) -> bool:
        """Returns whether a wheel is for this system and processor, whatever its Python."""
        platforms = _platforms(filename)
        same_libc = ("musllinux" in platforms) == bool(self._host.musl)
        return same_libc and bool(re.search(self._platform.wheel_pattern, platforms))

    def is_for_python(self, filename: str) -> bool:
        return any((t.interpreter, t.abi) in self._pythons for t in wheel_name(filename).tags)

    @cached_property
    def _pythons(self) -> set[tuple[str, str]]:
        return {(tag.interpreter, tag.abi) for tag in self._tags}

    @cached_property
    def _tags(self) -> dict[tags.Tag, int]:
        supported = _supported(self._host.python, platforms := tuple(self._platform_tags()))
        if self._any_version:
            supported = [*supported, *(t for other in PYTHONS for t in _own_tags(other, platforms))]
        ordered = dict.fromkeys(supported)
        return {tag: rank for rank, tag in enumerate(ordered)}

    def _platform_tags(self) -> list[str]:
        machine = self._platform.machine
        if self._platform.system == "Windows":
            return ["win_amd64"]
        if self._platform.system == "Darwin":
            version = macos_version(self._host)
            return list(tags.mac_platforms((version.major, version.minor), machine))
        if musl := self._host.musl:
            names = [f"musllinux_1_{minor}" for minor in range(musl.minor, -1, -1)]
        else:
            names = []
            for minor in range((self._host.glibc or ASSUMED_GLIBC).minor, 4, -1):
                names.append(f"manylinux_2_{minor}")
                names += [name for name, alias in _LEGACY_MANYLINUX.items() if alias == minor]
        return [f"{name}_{machine}" for name in (*names, "linux")]


@cache
def _supported(python: Python, platforms: tuple[str, ...]) -> list[tags.Tag]:
    version, name = (3, python.minor), f"cp3{python.minor}"
    abi = name + ("t" if python.free_threaded else "m" if python.minor < 8 else "")
    return [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]


def _own_tags(python: Python, platforms: tuple[str, ...]) -> list[tags.Tag]:
    name = f"cp3{python.minor}"
    return [tags.Tag(name, abi, platform) for abi in (name, "abi3") for platform in platforms]


def _platforms(filename: str) -> str:
    return ".".join(sorted(tag.platform for tag in wheel_name(filename).tags))
