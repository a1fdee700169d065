"""Regression targets: each generation's `encode`, and beside it the `decode` that undoes it.

A target is what the loss compares with the network's output after `activate`. Targets are never
logits, so they are finite even for a box that the activation cannot reach.

The forms work on pairs: `xy` is a label's centre from its cell's corner and `wh` its size, both
(M, 2) in grid units, as in `tbox`. `xp` is numpy or torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import number
from assign_core.rules import ATSS, FCOS, CenterCell, MaxIoU, ShapeIoU, SizeRatio

Pairs: TypeAlias = tuple[Array, Array]

_TINY = float(np.finfo(np.float32).tiny)
_MAX_LOG = 30.0  # far past any label, yet a box this much larger than its anchor has a finite area


class Frame(NamedTuple):
    """What the positives of one level are measured against. Pairs are (x, y), in grid units."""

    level: int
    grid: Array  # (2,)
    cell: Array  # (M, 2): gi, gj
    anch: Array  # (M, 2): the anchor's pixels over the stride
    anchor: Array  # (M, 2): its true size, which differs if the grid does not divide the image
    point: Array  # (M, 2): its centre, from the cell's corner


@dataclass(frozen=True)
class YoloV1Boxes:
    """The offset in the cell, and the square root of the normalized size (or the size itself)."""

    sqrt: bool = True

    def encode(self, xp: Any, xy: Array, wh: Array, frame: Frame) -> Pairs:
        size = wh / frame.grid
        return xy, xp.sqrt(size) if self.sqrt else size

    def decode(self, xp: Any, txy: Array, twh: Array, frame: Frame) -> Pairs:
        return txy, (twh * twh if self.sqrt else twh) * frame.grid

    def activate(self, xp: Any, oxy: Array, owh: Array, frame: Frame) -> Pairs:
        return oxy, owh


@dataclass(frozen=True)
class DarknetBoxes:
    """YOLOv2 to v4: the offset in the cell, and the logarithm of size over anchor.

    scale_x_y: how far the offset's sigmoid is stretched; one number, or one for each level.
    new_coords: sizes take YOLOv5's form instead.
    """

    scale_x_y: float | Sequence[float] = 1.0
    new_coords: bool = False

    def __post_init__(self) -> None:
        given = np.ravel(np.array(self.scale_x_y, object))
        scales = tuple(number("scale_x_y", scale, 1e-3, 1e3) for scale in given)
        object.__setattr__(self, "scale_x_y", scales[0] if len(set(scales)) == 1 else scales)

    def encode(self, xp: Any, xy: Array, wh: Array, frame: Frame) -> Pairs:
        ratio = wh / frame.anchor
        return xy, xp.sqrt(ratio / 4) if self.new_coords else _log(xp, ratio)

    def decode(self, xp: Any, txy: Array, twh: Array, frame: Frame) -> Pairs:
        return txy, (4 * twh * twh if self.new_coords else _exp(xp, twh)) * frame.anchor

    def activate(self, xp: Any, oxy: Array, owh: Array, frame: Frame) -> Pairs:
        s = self.scale_x_y[frame.level] if isinstance(self.scale_x_y, Sequence) else self.scale_x_y
        return s * _sigmoid(xp, oxy) - (s - 1) / 2, _sigmoid(xp, owh) if self.new_coords else owh


@dataclass(frozen=True)
class YoloV5Boxes:
    """YOLOv5 and v7: an offset in (-0.5, 1.5), and t in (0, 1) with size = (2 t)^2 * anchor."""

    def encode(self, xp: Any, xy: Array, wh: Array, frame: Frame) -> Pairs:
        return xy, xp.sqrt(wh / frame.anch) / 2

    def decode(self, xp: Any, txy: Array, twh: Array, frame: Frame) -> Pairs:
        return txy, (2 * twh) ** 2 * frame.anch

    def activate(self, xp: Any, oxy: Array, owh: Array, frame: Frame) -> Pairs:
        return 2 * _sigmoid(xp, oxy) - 0.5, _sigmoid(xp, owh)


@dataclass(frozen=True)
class DeltaBoxes:
    """RetinaNet and ATSS: the shift from the anchor in anchor sizes, and the log of size over it.

    The weights multiply the targets; mmdet's `target_stds` are their reciprocals.
    """

    xy_weight: float = 1.0
    wh_weight: float = 1.0

    def __post_init__(self) -> None:
        for name in ("xy_weight", "wh_weight"):
            object.__setattr__(self, name, number(name, getattr(self, name), 1e-3, 1e3))

    def encode(self, xp: Any, xy: Array, wh: Array, frame: Frame) -> Pairs:
        shift = (xy - frame.point) / frame.anchor
        return self.xy_weight * shift, self.wh_weight * _log(xp, wh / frame.anchor)

    def decode(self, xp: Any, txy: Array, twh: Array, frame: Frame) -> Pairs:
        shift = txy / self.xy_weight
        return shift * frame.anchor + frame.point, _exp(xp, twh / self.wh_weight) * frame.anchor

    def activate(self, xp: Any, oxy: Array, owh: Array, frame: Frame) -> Pairs:
        return oxy, owh


@dataclass(frozen=True)
class DistanceBoxes:
    """FCOS: from the anchor's centre to the left, top, right and bottom edge, in anchor sizes."""

    def encode(self, xp: Any, xy: Array, wh: Array, frame: Frame) -> Pairs:
        shift = xy - frame.point
        return (wh / 2 - shift) / frame.anchor, (wh / 2 + shift) / frame.anchor

    def decode(self, xp: Any, before: Array, after: Array, frame: Frame) -> Pairs:
        return (after - before) / 2 * frame.anchor + frame.point, (after + before) * frame.anchor

    def activate(self, xp: Any, before: Array, after: Array, frame: Frame) -> Pairs:
        return before.clip(min=0), after.clip(min=0)


BoxForm: TypeAlias = YoloV1Boxes | DarknetBoxes | YoloV5Boxes | DeltaBoxes | DistanceBoxes

USUAL_FORMS: dict[type, BoxForm] = {
    CenterCell: YoloV1Boxes(),
    ShapeIoU: DarknetBoxes(),
    SizeRatio: YoloV5Boxes(),
    MaxIoU: DeltaBoxes(),
    ATSS: DeltaBoxes(xy_weight=10, wh_weight=5),
    FCOS: DistanceBoxes(),
}


def _log(xp: Any, ratio: Array) -> Array:
    return xp.log(ratio.clip(min=_TINY))  # the ratio of a speck can round to zero


def _exp(xp: Any, logarithm: Array) -> Array:
    return xp.exp(logarithm.clip(max=_MAX_LOG))


def _sigmoid(xp: Any, logits: Array) -> Array:
    return (np.tanh(logits / 2) + 1) / 2 if xp is np else logits.sigmoid()  # tanh cannot overflow
