"""Boxes in input pixels, for the rules that place anchors on the image.

A box is a tuple (x1, y1, x2, y2) of float32 scalars under Numba, or of arrays that broadcast. `xp`
gives `minimum` and `maximum`. The order of operations is the originals', which decides ties.
"""

from typing import Any, TypeAlias

import numpy as np

from assign_core.arrays import Array

Box: TypeAlias = tuple[Array, Array, Array, Array]

ZERO: Array = np.float32(0)
HALF: Array = np.float32(0.5)


def box_around(x: Array, y: Array, w: Array, h: Array) -> Box:
    return x - w * HALF, y - h * HALF, x + w * HALF, y + h * HALF


def label_box(cx: Array, cy: Array, w: Array, h: Array, width: Array, height: Array) -> Box:
    """A normalized label on an input of `width` x `height` pixels."""
    return box_around(cx * width, cy * height, w * width, h * height)


def point(cell: Array, offset: Array, spacing: Array) -> Array:
    """On one axis: where a cell's anchors sit, by `Head.anchor_offset` and `Layout.spacings`."""
    return (cell + offset) * spacing


def centre(box: Box) -> tuple[Array, Array]:
    return (box[0] + box[2]) * HALF, (box[1] + box[3]) * HALF


def area(box: Box) -> Array:
    return (box[2] - box[0]) * (box[3] - box[1])


def iou(xp: Any, a: Box, b: Box) -> Array:
    w = xp.maximum(xp.minimum(a[2], b[2]) - xp.maximum(a[0], b[0]), ZERO)
    h = xp.maximum(xp.minimum(a[3], b[3]) - xp.maximum(a[1], b[1]), ZERO)
    return w * h / (area(a) + area(b) - w * h)


def edge_distances(xp: Any, box: Box, x: Array, y: Array) -> tuple[Array, Array]:
    """From a point to the box's nearest edge (negative outside it), and to its farthest."""
    left, top, right, bottom = x - box[0], y - box[1], box[2] - x, box[3] - y
    nearest = xp.minimum(xp.minimum(left, top), xp.minimum(right, bottom))
    return nearest, xp.maximum(xp.maximum(left, top), xp.maximum(right, bottom))
