"""ATSS: each label's nearest anchors come from walking out from its centre, never from a search."""

from typing import Any, cast

import numba
import numpy as np
from numpy import uint64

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
from assign_core.backends.numba_claims import CLAIMER, TOO_MANY, Scene, is_past, offer
from assign_core.checks import Limits
from assign_core.layout import Layout
from assign_core.result import Assignment
from assign_core.rules import ATSS
from assign_core.rules.boxes import box_around, centre, iou

_squared_gap = helper(ATSS.squared_gap)
_threshold = helper(ATSS.threshold)
_is_inside = helper(ATSS.is_inside)


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    labels, rule = shared.read_labels(targets, layout, limits), cast(ATSS, layout.head.rule)
    claims = shared.gather(_claim, labels, layout, limits, 2 * rule.topk, rule.topk)
    return shared.as_result(shared.settle(claims), labels, layout, limits)


@helper
def _start(along: Any, pixels: float) -> tuple[int, int]:
    """Along one axis: the nearest cell, and the side (1 or -1) of the next. Lower wins a tie."""
    cell = nearest_cell(along, pixels)
    gap = _squared_gap(position(along, cell), pixels)
    up = (_squared_gap(position(along, cell + 1), pixels) < gap) & (cell + 1 < along[CELLS])
    down = (_squared_gap(position(along, cell - 1), pixels) <= gap) & (cell > 0)
    cell += up - down
    return cell, 1 if pixels > position(along, cell) else -1


@helper
def _by_distance(along: Any, pixels: float, cells: Array, gaps: Array) -> None:
    """Fill in one axis's cells, nearest first. Past the last of them the gap is infinite."""
    (first, side), last = _start(along, pixels), int(along[CELLS]) - 1
    for rank in range(len(cells)):
        # They alternate about the first, until one side runs out.
        cell = first + (side if rank & 1 else -side) * ((rank + 1) >> 1)
        cell = rank if rank > 2 * first else last - rank if rank > 2 * (last - first) else cell
        cells[rank] = cell
        gaps[rank] = _squared_gap(position(along, cell), pixels) if rank <= last else np.inf


@helper
def _nearest_row(rows: Array, fronts: Array, started: int) -> Any:
    """Of the first `started` rows, the one whose next cell is nearest; the upper on a tie."""
    best: Any = uint64(0)
    least = fronts[0]
    for rank in range(uint64(1), uint64(started)):
        gap = fronts[rank]
        if gap == least and rows[rank] < rows[best]:
            best = rank
        best, least = (rank if gap < least else best), scalars.minimum(gap, least)
    return best


@kernel(*CLAIMER, numba.int64)
def _claim(scene: Scene, claims: Any, most: int, topk: int) -> int:
    labels, images, axes, sizes, counts = scene
    columns, rows = np.empty(topk + 1, np.int64), np.empty(topk + 1, np.int64)
    dxs, dys = np.empty(topk + 1), np.empty(topk + 1)
    taken, fronts = np.empty(topk + 1, uint64), np.empty(topk + 1)  # of each row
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
            # A row gives up its cells nearest first, and starts only after the nearer rows have.
            taken[0], fronts[0], started = 0, dys[0] + dxs[0], 1
            end = listed + min(topk, int(xs[CELLS]) * int(ys[CELLS]) * counts[level])
            while listed < end:
                rank = _nearest_row(rows, fronts, started)
                gj, gi = rows[rank], columns[taken[rank]]
                taken[rank] += uint64(1)
                fronts[rank] = dys[rank] + dxs[taken[rank]]
                taken[started], fronts[started] = 0, dys[started] + dxs[0]
                started += rank == started - 1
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
                found = offer(claims, found, candidates[k], ious[k], i, wanted)
        if is_past(most, found, 0):
            return TOO_MANY
    return found
