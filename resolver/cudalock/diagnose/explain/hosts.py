"""The drivers and distros that a host could move to, least change first."""

import math
from collections.abc import Iterator

from packaging.version import Version

from cudalock.facts.distros import USUAL, Distro, distros, package_manager
from cudalock.facts.toolkits import DriverRange, driver_ranges, release_branch, toolkits
from cudalock.host.platforms import ASSUMED_GLIBC, MACOS, MACOS_RELEASES, macos_version
from cudalock.model.cuda import DriverVersion
from cudalock.model.host import Host


def _ranges(host: Host) -> list[DriverRange]:
    known = driver_ranges()
    return [known[gpu.capability] for gpu in host.gpus or () if gpu.capability in known]


def last_branch(host: Host) -> float:
    """The last that knows every GPU of the host."""
    return min((each.last_branch for each in _ranges(host) if each.last_branch), default=math.inf)


def other_drivers(host: Host) -> list[DriverVersion]:
    """Oldest first, each at which some rule changes, less any that does not know a GPU."""
    first = max((each.first_branch for each in _ranges(host) if each.first_branch), default=0)
    last = last_branch(host)
    if host.driver and release_branch(host.driver) > last:
        return [DriverVersion(str(last))] if first <= last else []
    branches = {
        first or toolkits()[0].driver_branch,
        *(toolkit.driver_branch for toolkit in toolkits()),
    }
    floors = {t.linux_floor if host.is_linux else t.windows_floor for t in toolkits()}
    drivers = floors | {DriverVersion(str(branch)) for branch in branches}
    return sorted(
        (
            driver
            for driver in drivers
            if first <= driver.branch <= last and not (host.driver and host.driver.reaches(driver))
        ),
        key=lambda driver: (*driver.parts, math.inf),  # A bare branch is its latest release.
    )


def other_systems(host: Host) -> Iterator[str]:
    """As `--distro` takes them."""
    if host.is_linux:
        return map(str, _other_distros(host))
    return (MACOS + each for each in MACOS_RELEASES if Version(each) > macos_version(host))


def _other_distros(host: Host) -> Iterator[Distro]:
    """Releases of the same distro, then of the usual one with the same package manager."""
    own, glibc = (host.distro or "").partition(":")[0], host.glibc or ASSUMED_GLIBC
    alike = (name for name in USUAL if package_manager(name) == package_manager(host.distro))
    seen = {(host.glibc, host.glibcxx)}
    for name in (own, *alike, USUAL[0]):
        family = [distro for distro in distros() if distro.id == name and distro.is_lasting]
        for distro in sorted(
            family, key=lambda d: (d.glibc < glibc, abs(d.glibc.minor - glibc.minor))
        ):
            if (distro.glibc, distro.glibcxx) not in seen:
                seen.add((distro.glibc, distro.glibcxx))
                yield distro
