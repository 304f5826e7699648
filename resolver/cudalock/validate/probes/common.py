"""What the kernel probes share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    Checks = Iterator[tuple[str, Callable[[], object]]]

# Small whole numbers stay exact even where the GPU rounds to TF32.
MATRIX = [[float((row * row + 3 * column) % 5 - 2) for column in range(8)] for row in range(8)]
# That times itself, row after row.
SQUARE = [sum(a * b for a, b in zip(row, column)) for row in MATRIX for column in zip(*MATRIX)]


def on_each_gpu(
    package: str, operation: str, gpus: int, count: Callable[[], int], run: Callable[[int], object]
) -> Checks:
    seen: list[int] = []
    yield f"{package} finds the GPUs", lambda: seen.extend(ordinals(package, count(), gpus))
    for ordinal in seen:
        yield f"{package} {operation} on GPU {ordinal}", partial(run, ordinal)


def ordinals(package: str, count: int, expected: int) -> range:
    if count < expected:
        raise RuntimeError(f"{package} sees {count} of the driver's {expected} GPUs")
    return range(expected)


def check_device(found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"it ran on {found} instead of {wanted}")


def check_values(found: Sequence[float], expected: Sequence[float]) -> None:
    """The margin is for half precision and for quantising to a byte."""
    close = (math.isclose(a, b, rel_tol=0.005, abs_tol=0.03) for a, b in zip(found, expected))
    if len(found) != len(expected) or not all(close):
        raise RuntimeError("the result differs from the CPU's")
