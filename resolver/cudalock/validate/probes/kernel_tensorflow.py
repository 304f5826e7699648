"""TensorFlow computes on every GPU, and gets what the CPU gets."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .common import MATRIX, check_device, check_values, ordinals

if TYPE_CHECKING:
    from .common import Checks

os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

import tensorflow as tf


def _convolution(matrix: Any) -> Any:
    image, filters = tf.reshape(matrix, (1, 4, 4, 4)), tf.reshape(matrix, (2, 2, 4, 4))
    return tf.nn.conv2d(image, filters, strides=1, padding="VALID")


def _compiled(matrix: Any) -> Any:
    return tf.function(lambda a: tf.sin(a), jit_compile=True)(matrix)


# For its own kernels, cuBLAS, cuDNN, and XLA, which takes ptxas and libdevice.
OPERATIONS: dict[str, Callable[[Any], Any]] = {
    "elementwise": lambda a: a + a,
    "matmul": lambda a: a @ a,
    "convolution": _convolution,
    "compiled sine": _compiled,
}


def checks(plan: dict[str, Any]) -> Checks:
    seen: list[int] = []
    yield "tensorflow finds the GPUs", lambda: seen.extend(find_gpus(plan["gpus"]))
    for ordinal in seen:
        for name in OPERATIONS:
            yield f"tensorflow {name} on GPU {ordinal}", partial(compare, name, f"GPU:{ordinal}")


def find_gpus(expected: int) -> range:
    if not tf.test.is_built_with_cuda():
        raise RuntimeError("tensorflow is built without CUDA")
    return ordinals("tensorflow", len(tf.config.list_physical_devices("GPU")), expected)


def compare(name: str, device: str) -> None:
    def on(place: str) -> Any:
        with tf.device(place):
            return OPERATIONS[name](tf.constant(MATRIX))

    tf.config.set_soft_device_placement(False)  # Or what has no GPU kernel runs on the CPU.
    result, expected = on(device), on("CPU:0")
    check_device(result.device.rpartition("device:")[2], device)
    check_values(result.numpy().ravel().tolist(), expected.numpy().ravel().tolist())
