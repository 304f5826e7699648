"""Linux distributions and the system libraries they ship."""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from packaging.version import Version

from cudalock.facts.tables import read_rows

# What people and container images call a distro, less the word "linux", to its os-release ID.
_OTHER_NAMES = {
    "alma": "almalinux",
    "amazon": "amzn",
    "centosstream": "centos",
    "leap": "opensuseleap",
    "mint": "linuxmint",
    "opensuse": "opensuseleap",
    "oracle": "ol",
    "popos": "pop",
    "redhat": "rhel",
    "suse": "sles",
    "ubi": "rhel",
}

_MANAGERS = {
    "apt": ("debian", "linuxmint", "pop", "ubuntu"),
    "dnf": ("almalinux", "amzn", "centos", "fedora", "ol", "rhel", "rocky"),
    "zypper": ("opensuse-leap", "opensuse-tumbleweed", "sles"),
    "pacman": ("arch",),
}
_SEARCHES = {"apt": "apt-file search", "pacman": "pacman -F"}
USUAL = ("ubuntu", "rocky")
"""The distros to suggest."""
_BEFORE_DNF = re.compile(r"(centos|ol|rhel):7\b|amzn:2$")


@dataclass(frozen=True)
class Distro:
    id: str
    version: str
    """Empty for a rolling distro."""
    codenames: tuple[str, ...]
    glibc: Version
    glibcxx: Version
    cxxabi: Version

    @property
    def is_lasting(self) -> bool:
        """Whether it is worth moving to, which CentOS and Ubuntu's interim releases are not."""
        is_interim = self.id == "ubuntu" and not re.fullmatch(r"\d[02468]\.04", self.version)
        return self.id != "centos" and not is_interim

    def __str__(self) -> str:
        return f"{self.id}:{self.version}" if self.version else self.id


@cache
def distros() -> tuple[Distro, ...]:
    return tuple(
        Distro(
            row["distro"],
            row["version"],
            tuple(row["aliases"].split()),
            Version(row["glibc"]),
            Version(row["glibcxx"]),
            Version(row["cxxabi"]),
        )
        for row in read_rows("distros.csv")
    )


def find_distro(text: str) -> Distro:
    """Look up `ubuntu:22.04`, `Ubuntu 22.04.3 LTS`, `rocky:9.4` or `debian:bookworm`.

    Raises `ValueError`, with the nearest names, when it is unknown.
    """
    lowered = re.sub(r" sp(?=\d)", ".", text.lower())
    number = re.search(r"\d+(?:\.\d+)*", lowered)
    parts = number[0].split(".") if number else []
    words = re.findall(r"[a-z]+", lowered[: number.start() if number else None])
    name = re.sub("enterprise|gnu|linux|release|server", "", "".join(words))
    name = _OTHER_NAMES.get(name, name)
    family = [distro for distro in distros() if distro.id.replace("-", "") == name]
    # The longest version first: a point release falls back on its series.
    for version in (".".join(parts[:length]) for length in range(len(parts), -1, -1)):
        for distro in family:
            if distro.version == version:
                return distro
    for distro in distros():
        if set(words) & set(distro.codenames):
            return distro
    names = [str(distro) for distro in distros()]
    nearest = list(map(str, family)) or difflib.get_close_matches(lowered, names, n=4, cutoff=0.5)
    question = f"did you mean {', '.join(nearest)}? " if nearest else ""
    raise ValueError(f"unknown distro {text!r}: {question}Its glibc version also works (--glibc)")


def oldest_with(fact: str, version: Version) -> list[Distro]:
    """The first release of each usual distro to have that `glibc`, `glibcxx` or `cxxabi`."""
    having = [each for each in distros() if each.is_lasting and getattr(each, fact) >= version]
    firsts = (next((each for each in having if each.id == name), None) for name in USUAL)
    return list(filter(None, firsts))


def package_manager(distro: str | None) -> str | None:
    name = (distro or "").partition(":")[0]
    return next((manager for manager, ids in _MANAGERS.items() if name in ids), None)


def how_to_install(sonames: Sequence[str], distro: str | None) -> str:
    """The commands that install libraries on a distro, or that find their packages; or nothing."""
    if (manager := package_manager(distro)) is None:
        known = {each: _joined(_package(name, each) for name in sonames) for each in _MANAGERS}
        return ", ".join(f"{each}: {packages}" for each, packages in known.items() if packages)
    packages = {name: _package(name, manager) for name in sonames}
    unknown = [name for name in sonames if not packages[name]]
    if manager in _SEARCHES:
        searches = [f"{_SEARCHES[manager]} {shlex.quote(name)}" for name in unknown]
    else:  # RPM packages can be asked for by a soname that they provide.
        searches, packages = [], packages | {n: shlex.quote(f"{n}()(64bit)") for n in unknown}
    listed = _joined(packages.values())
    return "; ".join([*[install_command(distro, listed)] * bool(listed), *searches])


def how_to_find(header: str, distro: str | None) -> str:
    """The command that names the package with a C header, on Debian unless another is known."""
    search = _SEARCHES.get(package_manager(distro) or "apt")
    return f"{search} {shlex.quote(header)}" if search else ""


def _package(soname: str, manager: str) -> str:
    rows = (row for row in read_rows("distro-libraries.csv") if row["manager"] == manager)
    return next((row["package"] for row in rows if fnmatchcase(soname, row["soname"])), "")


def _joined(packages: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(filter(None, packages)))


def install_command(distro: str | None, package: str) -> str:
    """For a distro whose package manager is known."""
    manager = "yum" if _BEFORE_DNF.match(distro or "") else package_manager(distro)
    return f"{manager} {'-S' if manager == 'pacman' else 'install'} {package}"
