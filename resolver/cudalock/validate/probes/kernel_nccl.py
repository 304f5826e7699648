"""NCCL sums a tensor across the GPUs, and each gets the CPU's sum."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.cuda import get_device_name, nccl

from .extension import check, operand
from .unsupported import Unsupported

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    os.environ.setdefault("NCCL_DEBUG", "WARN")  # Its errors give no reason, and its warnings do.
    # NVIDIA's MIG User Guide lists NCCL as unsupported on a slice, and its support from 2.31 on is
    # experimental: https://github.com/NVIDIA/nccl/issues/1716. The driver names a slice after its
    # GPU and its profile, as in "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
    whole = [f"cuda:{n}" for n in range(plan["gpus"]) if "MIG" not in get_device_name(n).split()]
    count = len(whole) if whole[1:] else plan["gpus"]
    yield f"NCCL all-reduce on {count} GPUs", partial(compare, whole)


def compare(devices: list[str]) -> None:
    if len(devices) < 2:
        raise Unsupported("NCCL does not support MIG slices")
    parts = [operand(1024) for _ in devices]
    there = [part.to(device) for part, device in zip(parts, devices)]
    if not nccl.is_available(there):
        raise Unsupported("this torch is built without NCCL")
    nccl.all_reduce(there)
    for result, device in zip(there, devices):
        check(result, sum(parts[1:], parts[0]), device)
