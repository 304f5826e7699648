"""What a wheel's file name says, as `packaging` reads it."""

from functools import lru_cache
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename


class WheelName(NamedTuple):
    build: int | None = None
    tags: frozenset[Tag] = frozenset()


@lru_cache(maxsize=4096)
def wheel_name(filename: str) -> WheelName:
    """Any other file has no tags, so that it fits nothing."""
    try:
        _, _, build, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return WheelName()
    return WheelName(build[0] if build else None, tags)
