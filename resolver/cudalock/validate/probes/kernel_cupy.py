"""CuPy multiplies with cuBLAS, then compiles and runs a kernel of its own, on every GPU."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .common import MATRIX, SQUARE, check_device, check_values, on_each_gpu

if TYPE_CHECKING:
    from .common import Checks

# A cached kernel would hide missing headers. CuPy reads this as it is imported.
os.environ["CUPY_CACHE_DIR"] = os.getcwd()

import cupy


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("cupy", "matmul", plan["gpus"], cupy.cuda.runtime.getDeviceCount, compare)


def compare(ordinal: int) -> None:
    with cupy.cuda.Device(ordinal):
        matrix = cupy.array(MATRIX, dtype="float32")
        result = matrix @ matrix + 1
        check_device(f"GPU {result.device.id}", f"GPU {ordinal}")
        check_values(result.ravel().tolist(), [each + 1 for each in SQUARE])
