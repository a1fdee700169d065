"""The assignment rules: frozen settings, and the arithmetic that every backend runs."""

from typing import TypeAlias

from assign_core.rules.yolo import CenterCell, ShapeIoU, SizeRatio, YoloRule

Rule: TypeAlias = SizeRatio | ShapeIoU | CenterCell

__all__ = ["CenterCell", "Rule", "ShapeIoU", "SizeRatio", "YoloRule"]
