"""torchvision's own kernel drops the same overlapping box as on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torchvision.ops import nms

from .extension import check, on_each_gpu

if TYPE_CHECKING:
    from .common import Checks


def checks(plan: dict[str, Any]) -> Checks:
    return on_each_gpu("torchvision nms", plan, compare)


def compare(device: str) -> None:
    boxes = torch.tensor([[0.0, 0.0, 8.0, 8.0], [1.0, 1.0, 8.0, 8.0], [9.0, 9.0, 12.0, 12.0]])
    scores = torch.tensor([0.2, 0.5, 0.9])
    check(nms(boxes.to(device), scores.to(device), 0.5), nms(boxes, scores, 0.5), device)
