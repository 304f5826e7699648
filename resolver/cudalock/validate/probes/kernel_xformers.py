"""The attention that xformers picks for each GPU equals plain attention on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
import xformers.ops

from .extension import check_attention, on_each_gpu
from .unsupported import Unsupported

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("xformers attention", plan, compare)


def compare(device: str, dtype: Any = torch.float16) -> None:
    try:
        check_attention(xformers.ops.memory_efficient_attention, device, dtype)
    except NotImplementedError as error:
        # It lists each back end's objections. "wasn't build" says that its library did not load.
        if "capability" in str(error) and "wasn't build with CUDA" not in str(error):
            raise Unsupported("none of its back ends is for this GPU") from error
        raise
