"""The assignment rules: frozen settings, and the arithmetic that every backend runs."""

from typing import TypeAlias

from assign_core.rules.modern import ATSS, FCOS, MaxIoU, ModernRule
from assign_core.rules.yolo import CenterCell, ShapeIoU, SizeRatio, YoloRule

Rule: TypeAlias = YoloRule | ModernRule

__all__ = [
    "ATSS",
    "FCOS",
    "CenterCell",
    "MaxIoU",
    "ModernRule",
    "Rule",
    "ShapeIoU",
    "SizeRatio",
    "YoloRule",
]
