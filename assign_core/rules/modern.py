"""Max-IoU, ATSS and FCOS: rules that compare a label with anchors placed on the image.

Under each, labels claim slots with a score. A slot goes to the highest score, and on a tie to the
first label in `targets`. As in `boxes`, the arithmetic runs on scalars and on arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import count, number
from assign_core.errors import InvalidInput
from assign_core.rules.boxes import Box, area, centre, edge_distances

Spacing: TypeAlias = Literal["stride", "image"]

MAX_TOPK = 256
ATSS_MARGIN = np.float32(0.01)  # pixels; mmdet's
FCOS_AREA = np.float32(1e8)  # torchvision's stand-in for an infinite area
FCOS_RANGE = (4, 8)  # anchor widths; torchvision's


@dataclass(frozen=True)
class MaxIoU:
    """RetinaNet (arXiv:1708.02002), as torchvision's Matcher. Each anchor takes its best label.

    With an IoU of `high` or more it is positive, from `low` it is ignored, and below it is
    background. With `allow_low_quality`, an anchor that ties for any label's best IoU is positive
    too, still for its own best label.
    """

    high: float = 0.5
    low: float = 0.4
    allow_low_quality: bool = True

    usual_spacing: ClassVar[Spacing] = "image"

    def __post_init__(self) -> None:
        # At zero, every anchor of an image would be listed, however far from a label.
        object.__setattr__(self, "high", number("high", self.high, 1e-6, 1))
        object.__setattr__(self, "low", number("low", self.low, 1e-6, 1))
        if self.low > self.high:
            raise InvalidInput(f"low is {self.low}, above high, which is {self.high}")
        if self.allow_low_quality not in (True, False):
            raise InvalidInput(
                f"allow_low_quality is {self.allow_low_quality!r}; it must be True or False"
            )
        object.__setattr__(self, "allow_low_quality", bool(self.allow_low_quality))


@dataclass(frozen=True)
class ATSS:
    """Adaptive Training Sample Selection (arXiv:1912.02424), as in mmdet.

    1. A label's candidates are its `topk` nearest anchors on each level. Of equally near ones the
       upper row comes first, then the left column, then the lower anchor index.
    2. Its threshold is the mean plus the standard deviation of their IoUs.
    3. It claims, by IoU, the candidates that reach the threshold and are centred inside it.
    """

    topk: int = 9

    usual_spacing: ClassVar[Spacing] = "stride"

    def __post_init__(self) -> None:
        object.__setattr__(self, "topk", count("topk", self.topk, MAX_TOPK))

    @staticmethod
    def squared_gap(anchor: Array, label: Array) -> Array:
        """Along one axis, between centres. The two axes add in float64, which makes no new ties."""
        return np.float64((anchor - label) * (anchor - label))

    @staticmethod
    def threshold(ious: Array) -> Array:
        """Of one label's candidates, (K,) float32. NaN for a single one, as in the original."""
        total = spread = np.float64(0)
        for value in ious:
            total += value
        mean = total / len(ious)
        for value in ious:
            spread += (value - mean) * (value - mean)
        return np.float32(mean) + np.float32(np.sqrt(spread / (len(ious) - 1)))

    @staticmethod
    def is_inside(xp: Any, label: Box, x: Array, y: Array) -> Array:
        return edge_distances(xp, label, x, y)[0] > ATSS_MARGIN


@dataclass(frozen=True)
class FCOS:
    """FCOS (arXiv:1904.01355), as in torchvision. An anchor is a point; its width is the unit.

    A label claims the points inside it that are within `radius` widths of its centre on both axes,
    and whose farthest edge is in the level's range. The smallest label wins.
    """

    radius: float = 1.5

    usual_spacing: ClassVar[Spacing] = "image"

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", number("radius", self.radius, 1e-6, 1e9))

    @staticmethod
    def ranges(strides: Sequence[float]) -> Array:
        """(L, 2) float32, in anchor widths. The finest level has no floor, the coarsest no top."""
        bounds = np.array([FCOS_RANGE] * len(strides), np.float32)
        order = np.argsort(strides, kind="stable")
        bounds[order[0], 0], bounds[order[-1], 1] = 0, np.inf
        return bounds

    @staticmethod
    def claims(
        xp: Any, label: Box, x: Array, y: Array, radius: Array, lower: Array, upper: Array
    ) -> Array:
        """Whether the label claims the point (x, y). `radius` and the range are in pixels."""
        cx, cy = centre(label)
        nearest, farthest = edge_distances(xp, label, x, y)
        is_central = xp.maximum(abs(x - cx), abs(y - cy)) < radius
        in_range = (farthest > lower) & (farthest < upper)
        return is_central & (nearest > 0) & in_range & (area(label) < FCOS_AREA)

    @staticmethod
    def score(label: Box) -> Array:
        """Float32 rounds this to steps of 8 square pixels, so nearly equal labels tie."""
        return FCOS_AREA - area(label)


ModernRule: TypeAlias = MaxIoU | ATSS | FCOS
