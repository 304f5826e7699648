"""Triton compiles a kernel and its launcher, as torch.compile has it do, and runs them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .common import Checks

# Before Triton is imported, which torch may do.
os.environ.pop("TRITON_INTERPRET", None)  # That computes on the CPU, and copies the result.
os.environ["TRITON_CACHE_DIR"] = os.getcwd()  # A cached launcher would hide a missing compiler.

import torch
import triton
import triton.language as tl

from .extension import check, on_each_gpu, operand


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("triton kernel", plan, compare)


# Triton gives annotations a meaning of its own.
def multiply_add(a, b, out):  # type: ignore[no-untyped-def]
    index = tl.arange(0, 128)
    first = tl.load(a + index)
    tl.store(out + index, first * tl.load(b + index) + first)


def compare(device: str) -> None:
    a, b = operand(128), operand(128)
    result = torch.zeros_like(a.to(device))
    triton.jit(multiply_add)[(1,)](a.to(device), b.to(device), result)
    check(result, a * b + a, device)
