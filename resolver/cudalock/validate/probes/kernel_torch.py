"""torch computes on every GPU, and gets what the CPU gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from .common import check_device, ordinals

# One each for torch's own kernels, cuBLAS and cuDNN, with the shapes of their operands.
OPERATIONS: dict[str, tuple[Callable[[Any, Any], Any], tuple[int, ...], tuple[int, ...]]] = {
    "elementwise": (lambda a, b: a * b + a, (1024,), (1024,)),
    "matmul": (lambda a, b: a @ b, (64, 32), (32, 48)),
    "convolution": (lambda a, b: torch.nn.functional.conv2d(a, b), (2, 4, 16, 16), (8, 4, 3, 3)),
}


def checks(plan: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    seen: list[int] = []
    yield "torch finds the GPUs", lambda: seen.extend(find_gpus(plan["gpus"]))
    for ordinal in seen:
        for name in OPERATIONS:
            yield f"torch {name} on GPU {ordinal}", partial(compare, name, f"cuda:{ordinal}")


def find_gpus(expected: int) -> range:
    if torch.version.cuda is None:
        raise RuntimeError("torch is built without CUDA")
    torch.cuda.init()  # Unlike is_available(), this says why it fails.
    return ordinals("torch", torch.cuda.device_count(), expected)


def compare(name: str, device: str) -> None:
    operation, *shapes = OPERATIONS[name]
    torch.manual_seed(0)
    # Small whole numbers stay exact even where the GPU rounds to TF32.
    operands = [torch.randint(-4, 5, shape).float() for shape in shapes]
    result = operation(*(operand.to(device) for operand in operands))
    check_device(str(result.device), device)
    if not torch.allclose(result.cpu(), operation(*operands), atol=0.05):
        raise RuntimeError("the result differs from the CPU's")
