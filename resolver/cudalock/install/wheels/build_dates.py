"""The date of the tools that build a locked package."""

from dataclasses import replace

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from cudalock.install.wheels.offline_bundle import source_of
from cudalock.lock.lockfile import Lock
from cudalock.sources.build.tool_dates import BuildDate


def build_date(package: Package, lock: Lock) -> BuildDate | None:
    """Returns None for a wheel, and for a source that gets today's tools."""
    if not (source := source_of(package, lock, ())):
        return None
    if package.sdist and package.sdist.upload_time:
        source = replace(source, upload_time=package.sdist.upload_time.isoformat())
    date = BuildDate.of(source, lock.day.end if lock.day else None)
    return date and replace(date, spares_numpy=True)


def numpy_bounds(lock: Lock) -> list[str]:
    """Returns the constraint that gives a build the lock's own NumPy, if it has one.

    An extension loads neither in NumPy 2 if it was built with NumPy 1, nor as a rule in an older
    NumPy than its own: https://numpy.org/devdocs/dev/depending_on_numpy.html
    """
    packages = lock.pylock.packages
    return [f"numpy<={each.version}" for each in packages if each.name == "numpy" and each.version]


def spare_bounds(package: Package, lock: Lock) -> list[str]:
    """Returns those of the bounds that are no reason to build a package again.

    One that does not depend on NumPy seldom uses it, and a build with NumPy 2 loads in any other.
    """
    graph = {p.name: [str(d["name"]) for d in p.dependencies or ()] for p in lock.pylock.packages}
    names: list[str] = [package.name]
    for name in names:
        names += (each for each in graph.get(canonicalize_name(name), ()) if each not in names)
    return [] if "numpy" in names else [b for b in numpy_bounds(lock) if "<=1." not in b]
