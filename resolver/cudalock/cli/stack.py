"""How a resolution is shown."""

from typing import Any

from cudalock.solve.resolve import Resolution


def download_size(resolution: Resolution) -> int:
    return sum(pin.download_size or 0 for pin in resolution.pins)


def stack_lines(resolution: Resolution) -> list[str]:
    pins = {pin.name: pin for pin in resolution.pins}
    lines = [f"  {pins[name]}" for name in resolution.headline]
    if resolution.held_back:
        lines += ["Held back", *(f"  {each.message}" for each in resolution.held_back)]
    return lines


def stack_json(resolution: Resolution) -> dict[str, Any]:
    return {
        "download_size": download_size(resolution),
        "packages": [
            {
                "name": pin.name,
                "version": str(pin.version),
                "cuda": str(pin.needs.cuda) if pin.needs and pin.needs.cuda else None,
            }
            for pin in resolution.pins
        ],
        "held_back": [
            {
                "package": each.name,
                "version": str(each.version),
                "newest": each.newest.public,
                "message": each.message,
            }
            for each in resolution.held_back
        ],
    }
