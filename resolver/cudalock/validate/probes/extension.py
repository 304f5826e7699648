"""What the probes of torch's extensions share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from .common import check_device, check_values
from .unsupported import Unsupported

if TYPE_CHECKING:
    from .common import Checks


def on_each_gpu(name: str, plan: dict[str, Any], compare: Callable[[str], None]) -> Checks:
    """torch's own probe has shown that it finds them."""
    for ordinal in range(plan["gpus"]):
        yield f"{name} on GPU {ordinal}", partial(run, compare, ordinal, plan["oldest_gpu"])


def run(compare: Callable[[str], None], ordinal: int, oldest: list[int]) -> None:
    if tuple(torch.cuda.get_device_capability(ordinal)) < tuple(oldest):
        raise Unsupported("it needs compute capability {}.{} or newer".format(*oldest))
    torch.manual_seed(0)
    with torch.cuda.device(ordinal):  # Some launch on the current device, whatever the operands'.
        compare(f"cuda:{ordinal}")


def operand(*shape: int) -> Any:
    """Eighths from -1 to 1, which half precision holds exactly."""
    return torch.randint(-8, 9, shape).float() / 8


def check(result: Any, expected: Any, device: str) -> None:
    check_device(str(result.device), device)
    check_values(result.cpu().flatten().tolist(), expected.flatten().tolist())


def check_attention(attend: Callable[..., Any], device: str, dtype: Any) -> None:
    """Operands are laid out as batch, position, head and feature."""
    # Larger scores make the weights uneven, so that a plain mean of the values cannot pass.
    operands = [operand(1, 16, 2, 32) * scale for scale in (4, 1, 1)]
    query, key, value = (each.transpose(1, 2) for each in operands)
    expected = (query @ key.transpose(2, 3) / 32**0.5).softmax(-1) @ value
    result = attend(*(each.to(device, dtype) for each in operands))
    check(result, expected.transpose(1, 2), device)
