"""One of vLLM's own kernels normalises rows as the CPU does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from vllm import _custom_ops

from .extension import check, on_each_gpu, operand

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("vllm rms_norm", plan, compare)


def compare(device: str) -> None:
    rows, weight, epsilon = operand(4, 128), operand(128), 1e-6
    expected = rows * (rows.pow(2).mean(-1, keepdim=True) + epsilon).rsqrt() * weight
    there = [each.to(device, torch.float16) for each in (rows, weight)]
    result = torch.zeros_like(there[0])
    _custom_ops.rms_norm(result, *there, epsilon)
    check(result, expected, device)
