"""ONNX Runtime runs a model on every GPU, and leaves none of its nodes to the CPU."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy
import onnxruntime

from .common import MATRIX, SQUARE, check_device, check_values

if TYPE_CHECKING:
    from .common import Checks

CUDA = "CUDAExecutionProvider"
# One each for cuBLAS, its own kernels and cuDNN: the operator, its inputs and its output.
NODES = (("MatMul", "xx", "a"), ("Add", "ax", "b"), ("Conv", "bx", "y"))


def checks(plan: dict[str, Any]) -> Checks:
    # From 1.21 on, this is how it asks programs to find NVIDIA's wheels.
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    for ordinal in range(plan["gpus"]):
        run = partial(compare, CUDA, {"device_id": str(ordinal)})
        yield f"onnxruntime model on GPU {ordinal}", run


def compare(provider: str, settings: dict[str, str]) -> None:
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True  # The profile says which provider ran each node.
    session = onnxruntime.InferenceSession(
        model(), options, providers=[provider], provider_options=[settings]
    )
    session.disable_fallback()
    (result,) = session.run(None, {"x": numpy.array([[MATRIX]], dtype="float32")})
    with open(session.end_profiling(), encoding="utf-8") as profile:
        ran = {event.get("args", {}).get("provider") for event in json.load(profile)}
    check_device(" and ".join(sorted(filter(None, ran))), provider)
    flat = [each for row in MATRIX for each in row]
    check_values(result.ravel().tolist(), [sum((a + x) * x for a, x in zip(SQUARE, flat))])


def model() -> bytes:
    """A ModelProto of IR version 7 and operator set 13. The numbers are onnx.proto's fields."""

    def tensor(name: str, *shape: int) -> bytes:
        dimensions = message(*((1, message((1, size))) for size in shape))
        return message((1, name), (2, message((1, message((1, 1), (2, dimensions))))))

    nodes = (
        (1, message(*((1, name) for name in inputs), (2, output), (4, operator)))
        for operator, inputs, output in NODES
    )
    ends = (11, tensor("x", 1, 1, 8, 8)), (12, tensor("y", 1, 1, 1, 1))
    return message((1, 7), (7, message(*nodes, (2, "probe"), *ends)), (8, message((2, 13))))


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Protobuf's encoding, for field numbers below 16 and numbers and lengths below 128."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += bytes([number << 3, value])
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += bytes([number << 3 | 2, len(data)]) + data
    return encoded
