"""JAX compiles a matmul and a sine, which takes ptxas and libdevice, and runs it on every GPU."""

from __future__ import annotations

import math
import os
import warnings
from typing import TYPE_CHECKING, Any

from .common import MATRIX, SQUARE, check_device, check_values, on_each_gpu

if TYPE_CHECKING:
    from .common import Checks

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# jaxlib only warns of a plugin from another release, and then lacks the kernels that are in it.
warnings.filterwarnings("error", "JAX plugin .* is not compatible with the installed jaxlib")

import jax  # noqa: E402


def checks(plan: dict[str, Any]) -> Checks:
    def run(ordinal: int) -> None:
        compare(jax.devices("cuda")[ordinal])

    return on_each_gpu("jax", "matmul", plan["gpus"], lambda: len(jax.devices("cuda")), run)


def compare(device: Any) -> None:
    matrix = jax.device_put(jax.numpy.array(MATRIX), device)
    result = jax.jit(lambda a: jax.numpy.sin(a @ a))(matrix)
    check_device(", ".join(map(str, result.devices())), str(device))
    check_values(result.ravel().tolist(), [math.sin(each) for each in SQUARE])
