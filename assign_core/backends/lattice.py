"""Where a layout's anchors lie on the image, and how a kernel finds those near a label."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from assign_core.arrays import Array
from assign_core.backends import scalars
from assign_core.backends.jit import helper
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.rules import boxes
from assign_core.rules.boxes import Box

for _function in (
    boxes.box_around,
    boxes.label_box,
    boxes.point,
    boxes.centre,
    boxes.area,
    boxes.iou,
    boxes.edge_distances,
):
    helper(_function)

X, Y = 0, 1
# The entries of an axis.
CELLS, SPACING, OFFSET, DENSITY = range(4)

# A slot's key packs level, image, anchor, row and column, so keys sort in the result's order.
# The row has a spare bit, so that one past the last row is not yet the next anchor.
ROW, ANCHOR, IMAGE, LEVEL = 14, 29, 35, 60


class Lattice(NamedTuple):
    axes: Array  # (L, 2, 4) float32: x then y; DENSITY is one over SPACING
    sizes: Array  # (L, most anchors, 2) float32: width and height in pixels
    counts: Array  # (L,) int64: anchors a cell


@lru_cache(CACHED_LAYOUTS)
def lattice_for(layout: Layout) -> Lattice:
    head = layout.head
    cells, spacings = np.array(layout.shapes)[:, ::-1], layout.spacings
    axes = np.stack([cells, spacings, np.full(cells.shape, head.anchor_offset), 1 / spacings], 2)
    sizes = np.ones((len(cells), max(head.anchor_counts), 2), np.float32)
    for level, anchors in enumerate(head.anchors or ()):
        sizes[level, : len(anchors)] = anchors
    counts = np.array(head.anchor_counts, np.int64)
    return Lattice(axes.astype(np.float32, order="C"), sizes, counts)


@helper
def axis(axes: Array, level: int, which: int) -> Any:
    """One axis of a level as a tuple, which stays in registers."""
    return (
        axes[level, which, 0],
        axes[level, which, 1],
        axes[level, which, 2],
        axes[level, which, 3],
    )


@helper
def box_at(labels: Array, i: int) -> Box:
    return labels[i, 0], labels[i, 1], labels[i, 2], labels[i, 3]


@helper
def position(along: Any, cell: int) -> Any:
    return boxes.point(np.float32(cell), along[OFFSET], along[SPACING])


@helper
def _in_cells(along: Any, pixels: float, low: float, high: float) -> Any:
    cells = np.float64(pixels) * along[DENSITY] - along[OFFSET]
    return scalars.minimum(scalars.maximum(cells, low), high)


@helper
def nearest_cell(along: Any, pixels: float) -> int:
    """Up to rounding, where two cells are about as near."""
    return int(_in_cells(along, pixels, 0.0, along[CELLS] - 1.0) + 0.5)


@helper
def span(along: Any, low: float, high: float) -> tuple[int, int]:
    """The range of cells whose points lie in [low, high], widened by more than any rounding."""
    slack = (abs(low) + abs(high)) * 1e-6
    start = np.ceil(_in_cells(along, low - slack, 0.0, np.float64(along[CELLS])))
    return int(start), int(np.floor(_in_cells(along, high + slack, -1.0, along[CELLS] - 1.0))) + 1


@helper
def key_of(level: int, image: int, a: int, gj: int, gi: int) -> int:
    return (level << LEVEL) + (image << IMAGE) + (a << ANCHOR) + (gj << ROW) + gi


@helper
def slot_of(key: int) -> tuple[int, int, int, int, int]:
    """(level, image, a, gj, gi)."""
    return (
        key >> LEVEL,
        (key >> IMAGE) & ((1 << (LEVEL - IMAGE)) - 1),
        (key >> ANCHOR) & ((1 << (IMAGE - ANCHOR)) - 1),
        (key >> ROW) & ((1 << (ANCHOR - ROW)) - 1),
        key & ((1 << ROW) - 1),
    )
