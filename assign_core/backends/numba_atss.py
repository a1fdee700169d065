"""ATSS: each label's nearest anchors come from walking out from its centre, never from a search."""

from typing import Any, cast

import numba
import numpy as np

from assign_core.arrays import Array
from assign_core.backends import numba_claims as shared
from assign_core.backends import scalars
from assign_core.backends.jit import helper, kernel
from assign_core.backends.lattice import (
    CELLS,
    X,
    Y,
    axis,
    box_at,
    key_of,
    nearest_cell,
    position,
    slot_of,
)
from assign_core.backends.numba_claims import CLAIMER, TOO_MANY, is_past, offer
from assign_core.checks import Limits
from assign_core.layout import Layout
from assign_core.result import Assignment
from assign_core.rules import ATSS
from assign_core.rules.boxes import box_around, centre, iou

_squared_gap, _threshold, _is_inside = map(
    helper, (ATSS.squared_gap, ATSS.threshold, ATSS.is_inside)
)


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    labels, rule = shared.read_labels(targets, layout, limits), cast(ATSS, layout.head.rule)
    claims = shared.gather(_claim, labels, layout, limits, 2 * rule.topk, rule.topk)
    return shared.as_result(shared.settle(claims), labels, layout, limits)


@helper
def _gap(along: Any, cell: int, pixels: float) -> Any:
    """Infinite for a cell off the grid."""
    gap = _squared_gap(position(along, cell), pixels)
    return gap if (cell >= 0) & (cell < along[CELLS]) else np.inf


@helper
def _by_distance(along: Any, pixels: float, cells: Array, gaps: Array) -> None:
    """Fill `cells` with the nearest along one axis, nearest first and lower first on a tie."""
    after = nearest_cell(along, pixels)
    after += position(along, after) < pixels
    before = after - 1
    for rank in range(len(cells)):
        low, high = _gap(along, before, pixels), _gap(along, after, pixels)
        cells[rank], gaps[rank] = (before, low) if low <= high else (after, high)
        before, after = before - (low <= high), after + (low > high)


@helper
def _next_row(rows: Array, dys: Array, dxs: Array, taken: Array) -> int:
    """The rank of the row with the nearest cell not yet taken, or -1 if there is none.

    A row gives up its cells in order of distance, and no row starts before the nearer ones have.
    """
    best, least = -1, np.inf
    for rank in range(len(rows)):
        gap = dys[rank] + dxs[taken[rank]]
        if gap < least or (gap == least and best >= 0 and rows[rank] < rows[best]):
            best, least = rank, gap
        if taken[rank] == 0:
            break
    return best


@kernel(*CLAIMER, numba.int64)
def _claim(
    labels: Array,
    images: Array,
    axes: Array,
    sizes: Array,
    counts: Array,
    keys: Array,
    scores: Array,
    owners: Array,
    most: int,
    topk: int,
) -> int:
    columns, rows, taken = (
        np.empty(topk, np.int64),
        np.empty(topk, np.int64),
        np.empty(topk, np.int64),
    )
    dxs, dys = np.empty(topk), np.empty(topk)
    candidates, ious = np.empty(len(axes) * topk, np.int64), np.empty(len(axes) * topk, np.float32)
    if is_past(most, 0, len(labels) * len(candidates)):
        return TOO_MANY
    found = 0
    for i in range(len(labels)):
        label, listed = box_at(labels, i), 0
        cx, cy = centre(label)
        for level in range(len(axes)):
            xs, ys = axis(axes, level, X), axis(axes, level, Y)
            _by_distance(xs, cx, columns, dxs)
            _by_distance(ys, cy, rows, dys)
            taken[:] = 0
            end = listed + topk
            while listed < end:
                rank = _next_row(rows, dys, dxs, taken)
                if rank < 0:
                    break
                gj, gi = rows[rank], columns[taken[rank]]
                taken[rank] += 1
                x, y = position(xs, gi), position(ys, gj)
                for a in range(min(counts[level], end - listed)):
                    anchor = box_around(x, y, sizes[level, a, 0], sizes[level, a, 1])
                    ious[listed] = iou(scalars, anchor, label)
                    candidates[listed] = key_of(level, images[i], a, gj, gi)
                    listed += 1

        threshold = _threshold(ious[:listed])
        for k in range(listed):
            if ious[k] >= threshold:
                level, _, _, gj, gi = slot_of(candidates[k])
                x, y = position(axis(axes, level, X), gi), position(axis(axes, level, Y), gj)
                wanted = _is_inside(scalars, label, x, y)
                found = offer((keys, scores, owners), found, candidates[k], ious[k], i, wanted)
        if is_past(most, found, 0):
            return TOO_MANY
    return found
