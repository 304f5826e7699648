"""Collecting garbage seldom. Most of what a run makes lives to its end, and is slow to scan."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_PER_COLLECTION = 200_000


@contextmanager
def collected_seldom() -> Iterator[None]:
    """Of calls that overlap, the first puts the program's own setting back."""
    if is_first := 0 < (own := gc.get_threshold()[0]) < OBJECTS_PER_COLLECTION:
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if is_first:
            gc.set_threshold(own)
