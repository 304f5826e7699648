"""flash-attn's attention equals plain attention on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from flash_attn import flash_attn_func

from .extension import check_attention, on_each_gpu

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("flash-attn attention", plan, compare)


def compare(device: str) -> None:
    check_attention(flash_attn_func, device, torch.float16)
