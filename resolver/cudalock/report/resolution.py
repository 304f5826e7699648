"""How a resolution is shown."""

from collections.abc import Iterable
from typing import Any

from cudalock.facts.flavours import headless_twin
from cudalock.model.compilers import Build
from cudalock.model.request import Observation
from cudalock.report.problems import held_back_line
from cudalock.solve.pins import Resolution


def download_size(resolution: Resolution) -> int:
    libtorch = resolution.foreign.libtorch
    sizes = [file.size for file in libtorch.files] if libtorch else []
    sizes += (pin.package.file.size for pin in resolution.conda_pins)
    return sum(filter(None, [*sizes, *(pin.download_size for pin in resolution.pins)]))


def stack_lines(resolution: Resolution) -> list[str]:
    libtorch = resolution.foreign.libtorch
    holder = f"nuget:{libtorch.package.partition('/')[0]}" if libtorch else ""
    others = (pin.name for pin in resolution.foreign.pins if pin.name != holder)
    special = (pin.name for pin in resolution.pins if pin.publisher)
    names = dict.fromkeys([*resolution.headline, *special, *others])
    lines = [f"  {resolution.by_name[name]}" for name in names]
    headless = [each for each in resolution.stand_ins if headless_twin(each.name)]
    lines += ["Without a desktop", *(f"  {each}" for each in headless)] if headless else []
    if (twins := [t for t in resolution.stand_ins if t not in headless]) or resolution.implied:
        lines += ["For the GPU", *(f"  {each}" for each in twins)]
        lines += (f"  {each} is added" for each in resolution.implied)
    if resolution.undeclared:
        added = resolution.undeclared
        lines += ["Added", *(f"  {resolution.by_name[name]}: {why}" for name, why in added)]
    if resolution.builds:
        lines += ["Compiled at install, against this torch", *map(_build_line, resolution.builds)]
    moved = [f"  {held_back_line(each)}" for each in resolution.held_back if each.is_dated]
    held = [f"  {held_back_line(each)}" for each in resolution.held_back if not each.is_dated]
    lines += _day_lines(resolution)
    lines += ["Moved from that day", *moved] if moved else ()
    lines += ["Held back", *held] if held else ()
    return lines


def _day_lines(resolution: Resolution) -> list[str]:
    risk = "  These releases have that day's known vulnerabilities. --upgrade gives today's."
    if (day := resolution.day) and day.date:
        return [f"As of {day}" + f": {day.evidence}" * bool(day.evidence), risk]
    days = [f"  {release}: {day}" for release, day in resolution.dated_by]
    return ["With the dependencies of its own day", *days, risk] if days else []


def _held_json(resolution: Resolution, other: str, *, is_dated: bool) -> list[dict[str, str]]:
    return [
        {
            "package": each.name,
            "version": each.version,
            other: each.newest,
            "message": held_back_line(each),
        }
        for each in resolution.held_back
        if each.is_dated == is_dated
    ]


def _build_line(build: Build) -> str:
    gpus = ", ".join(map(str, build.capabilities))
    return f"  {build.package}" + (f", for compute capability {gpus}" if gpus else "")


def stack_json(resolution: Resolution) -> dict[str, Any]:
    libtorch = resolution.foreign.libtorch
    return {
        "libtorch": libtorch and {k: v for k, v in libtorch.to_table().items() if k != "files"},
        "wrappers": [wrapper.to_table() for wrapper in resolution.foreign.wrappers],
        "conda": [
            {
                "name": pin.package.name,
                "version": pin.version,
                "build": pin.package.build,
                "cuda": pin.cuda and str(pin.cuda),
            }
            for pin in resolution.conda_pins
        ],
        "stand_ins": {pin.name: str(pin) for pin in resolution.stand_ins},
        "added": list(resolution.implied),
        "undeclared": [
            {"package": name, "message": str(why)} for name, why in resolution.undeclared
        ],
        "builds": [build.to_table() for build in resolution.builds],
        "download_size": download_size(resolution),
        "packages": [
            {
                "name": pin.name,
                "version": str(pin.version),
                "cuda": str(pin.needs.cuda) if pin.needs and pin.needs.cuda else None,
                "publisher": pin.publisher,
            }
            for pin in resolution.pins
        ],
        "held_back": _held_json(resolution, "newest", is_dated=False),
        "moved": _held_json(resolution, "of_the_day", is_dated=True),
        "as_of": {"day": str(day), "evidence": day.evidence} if (day := resolution.day) else None,
        "dated_by": {release: str(day) for release, day in resolution.dated_by},
    }


def repair_reasons(resolution: Resolution, observed: Iterable[Observation]) -> dict[str, str]:
    """Returns why each package is at its release, for those that a repair may have moved."""
    reasons = {each.name: str(each.reason) for each in resolution.held_back}
    reasons |= {name: str(cause) for name, cause in resolution.undeclared}
    return reasons | {seen.package: str(seen.cause) for seen in observed}
