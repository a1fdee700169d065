"""The YOLO rules. Each is two decisions: which anchors fit a label, and which cells take it.

The functions are branch-free float32 arithmetic over `xp` (numpy or torch), so the same text runs
on scalars under Numba and on broadcast tensors. Their order of operations is the originals', which
decides labels on a threshold or a cell edge. A Python float in them would make Numba use float64.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import number

# The cell groups in row order, and the way that each moves the label's centre (x, y).
GROUPS = ("centre", "left", "up", "right", "down")
STEPS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)], np.float32)


@dataclass(frozen=True)
class SizeRatio:
    """YOLOv5 and YOLOv7: every anchor within a factor `anchor_t` of the label in width and height.

    Cells within `reach` of the centre join it: 0.5 is YOLOv5, 1 is YOLOv7's auxiliary head.
    """

    anchor_t: float = 4.0
    reach: float = 0.5

    takes_best: ClassVar[bool] = False
    in_grid_units: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "anchor_t", number("anchor_t", self.anchor_t, 1, 1e30))
        object.__setattr__(self, "reach", number("reach", self.reach, 0, 1))

    @property
    def threshold(self) -> float:
        return self.anchor_t

    @staticmethod
    def match(xp: Any, w: Array, h: Array, aw: Array, ah: Array, limit: Array) -> Array:
        """Whether the anchor fits, and its cost (lower is better): max(rw, 1/rw, rh, 1/rh)."""
        rw, rh = w / aw, h / ah
        ratio = xp.maximum(xp.maximum(rw, rh), xp.reciprocal(xp.minimum(rw, rh)))
        return ratio < limit, ratio


@dataclass(frozen=True)
class ShapeIoU:
    """YOLOv2 and v3: the anchor of the whole table that overlaps the label most, centres aligned.

    The lowest index wins a tie. YOLOv4 adds every anchor whose IoU is above `iou_thresh`.
    """

    iou_thresh: float | None = None

    reach: ClassVar[float] = 0.0
    takes_best: ClassVar[bool] = True
    in_grid_units: ClassVar[bool] = False  # darknet compares normalized sizes

    def __post_init__(self) -> None:
        if self.iou_thresh is not None:
            limit = number("iou_thresh", self.iou_thresh, 0, np.inf)
            object.__setattr__(self, "iou_thresh", limit if limit < 1 else None)

    @property
    def threshold(self) -> float:
        return np.inf if self.iou_thresh is None else self.iou_thresh

    @staticmethod
    def match(xp: Any, w: Array, h: Array, aw: Array, ah: Array, limit: Array) -> Array:
        """Whether the anchor fits without being the best, and its cost: minus the IoU."""
        overlap = xp.minimum(w, aw) * xp.minimum(h, ah)
        iou = overlap / ((aw * ah + w * h) - overlap)
        return iou > limit, -iou


@dataclass(frozen=True)
class CenterCell:
    """YOLOv1: no anchors; the centre's cell takes each label with both sides >= `min_size`."""

    min_size: float = 0.005

    reach: ClassVar[float] = 0.0
    takes_best: ClassVar[bool] = False
    in_grid_units: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_size", number("min_size", self.min_size, 0, 2))

    @property
    def threshold(self) -> float:
        """The least float32 that passes darknet's comparison, which is in float64."""
        rounded = float(np.float32(self.min_size))
        if rounded >= self.min_size:
            return rounded
        return float(np.nextafter(np.float32(rounded), np.float32(np.inf)))

    @staticmethod
    def match(xp: Any, w: Array, h: Array, aw: Array, ah: Array, limit: Array) -> Array:
        """Whether the label is large enough. All labels cost the same."""
        return xp.minimum(w, h) >= limit, w - w


YoloRule: TypeAlias = SizeRatio | ShapeIoU | CenterCell
YOLO_RULES = (SizeRatio, ShapeIoU, CenterCell)


def neighbours(xp: Any, position: Array, cells: Array, reach: Array) -> tuple[Array, Array]:
    """Along one axis of `cells` cells: whether the cell before, and the one after, join."""
    mirrored = cells - position
    before = (position - xp.floor(position) < reach) & (position > 1)
    after = (mirrored - xp.floor(mirrored) < reach) & (mirrored > 1)
    return before, after


def cell(xp: Any, position: Array, shift: Array, last_cell: Array) -> Array:
    """Along one axis: the cell, as a float, that holds the centre moved by step * reach."""
    return xp.minimum(xp.maximum(xp.floor(position + shift), last_cell - last_cell), last_cell)
