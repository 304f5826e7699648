"""torchaudio computes a transducer loss. Most of its other functions use only torch's kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torchaudio.functional import rnnt_loss

from .extension import check, on_each_gpu, operand

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("torchaudio rnnt_loss", plan, compare)


def compare(device: str) -> None:
    # Two frames and two labels out of five, then those lengths.
    whole = (torch.tensor(each, dtype=torch.int32) for each in ([[1, 2]], [2], [2]))
    operands = [operand(1, 2, 3, 5), *whole]
    expected = rnnt_loss(*(each.clone() for each in operands))
    check(rnnt_loss(*(each.to(device) for each in operands)), expected, device)
