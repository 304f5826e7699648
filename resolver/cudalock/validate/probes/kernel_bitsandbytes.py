"""bitsandbytes quantises to bytes and back, and gets what it started from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bitsandbytes.functional import dequantize_blockwise, quantize_blockwise

from .extension import check, on_each_gpu, operand

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("bitsandbytes quantisation", plan, compare)


def compare(device: str) -> None:
    values = operand(4096)
    check(dequantize_blockwise(*quantize_blockwise(values.to(device))), values, device)
