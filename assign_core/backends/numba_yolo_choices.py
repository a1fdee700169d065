"""The loops that put the YOLO rules' questions to every label: anchors, cells and collisions."""

from typing import Any

import numpy as np
from numpy import uint64

from assign_core.arrays import Array
from assign_core.backends import scalars
from assign_core.backends import tables as t
from assign_core.backends.jit import helper
from assign_core.checks import has_area
from assign_core.collisions import precedence
from assign_core.rules.yolo import STEPS, YOLO_RULES, cell, neighbours

_match_ratio, _match_iou, _match_centre = (helper(rule.match) for rule in YOLO_RULES)
for _function in (neighbours, cell, precedence):
    helper(_function)

ONE = np.float32(1)
_CELL = 2**14 - 1  # the bits of a row or a column
_GOLDEN = uint64(0x9E3779B97F4A7C15)  # 2^64 / the golden ratio, for Fibonacci hashing


@helper
def _match(settings: Any, anchor: Any, w: float, h: float) -> Any:
    """The rule's verdict on one pair. The compiler lifts the choice of rule out of loops."""
    w, h = w * anchor[t.SCALE_W], h * anchor[t.SCALE_H]
    aw, ah, limit = anchor[t.MATCH_W], anchor[t.MATCH_H], settings[t.THRESHOLD]
    if settings[t.RULE] == 0:
        return _match_ratio(scalars, w, h, aw, ah, limit)
    if settings[t.RULE] == 1:
        return _match_iou(scalars, w, h, aw, ah, limit)
    return _match_centre(scalars, w, h, aw, ah, limit)


@helper
def eight(row: Array) -> Any:
    """A table row as a tuple, which stays in registers."""
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7]


@helper
def _best_anchors(w: Array, h: Array, settings: Any, anchors: Array, owned_only: bool) -> Array:
    """(N,): the table index of each label's cheapest anchor, the lowest on a tie."""
    best = np.full(len(w), np.inf, np.float32)
    lowest = np.full(len(w), np.inf, np.float32)
    for k in range(len(anchors)):
        anchor = eight(anchors[k])
        index = anchor[t.INDEX]
        if index < 0 or (owned_only and not anchor[t.OWNED]):
            continue
        for i in range(len(w)):
            _, cost = _match(settings, anchor, w[i], h[i])
            better = (cost < lowest[i]) | ((cost == lowest[i]) & (index < best[i]))
            best[i] = index if better else best[i]
            lowest[i] = cost if better else lowest[i]
    return best


@helper
def fitting_anchors(
    w: Array, h: Array, settings: Any, anchors: Array, levels: int, width: int
) -> Array:
    """(L, N) uint64: bit a says that anchor a fits the label."""
    fits, fit = np.zeros((levels, len(w)), uint64), np.empty(len(w), np.uint32)
    for k in range(levels * width):
        anchor, bits, a = eight(anchors[k]), fits[k // width], uint64(k % width)
        if anchor[t.OWNED]:
            for i in range(len(w)):
                fit[i] = _match(settings, anchor, w[i], h[i])[0] & has_area(w[i], h[i])
            for i in range(len(w)):  # in the same loop, 64-bit values would halve its vectors
                bits[i] |= uint64(fit[i]) << a

    # First the rule's own best anchor, then the rescue of the labels that still have none.
    for rescue in range(2):
        if not settings[t.RESCUE if rescue else t.TAKES_BEST]:
            continue
        best = _best_anchors(w, h, settings, anchors, rescue == 1)
        for level in range(levels if rescue else 0):
            for i in range(len(w)):
                best[i] = np.inf if fits[level, i] else best[i]
        for k in range(levels * width):
            index, bits, a = anchors[k, t.INDEX], fits[k // width], uint64(k % width)
            for i in range(len(w)):
                bits[i] |= uint64((best[i] == index) & has_area(w[i], h[i])) << a
    return fits


@helper
def joining_cells(cx: Array, cy: Array, grids: Array, reach: float) -> Array:
    """(L, N) uint8: bit g says that cell group g takes the label."""
    groups = np.empty((len(grids), len(cx)), np.uint8)
    for level in range(len(grids)):
        gw, gh = grids[level, 0], grids[level, 1]
        for i in range(len(cx)):
            left, right = neighbours(scalars, cx[i] * gw, gw, reach)
            up, down = neighbours(scalars, cy[i] * gh, gh, reach)
            groups[level, i] = 1 | left << 1 | up << 2 | right << 3 | down << 4
    return groups


@helper
def _rank(targets: Array, i: int, settings: Any, anchor: Any, grid: Any, slot: int) -> Any:
    gi, gj = np.float32(slot & _CELL), np.float32(slot >> 14 & _CELL)
    _, cost = _match(settings, anchor, targets[i, 4], targets[i, 5])
    tx, ty = targets[i, 2] * grid[0] - gi, targets[i, 3] * grid[1] - gj
    return precedence(int(settings[t.POLICY]), cost, tx, ty, np.int64(i))


@helper
def _slots(targets: Array, grid: Any, reach: float, sizes: Array, src: Array) -> Array:
    """Each claim's image, row and column, as one number."""
    (gw, gh), slots, row = grid, np.empty(len(src), np.int64), uint64(0)
    width = len(sizes) // len(STEPS)
    for run in range(len(sizes)):
        dx, dy = STEPS[run // width, 0] * reach, STEPS[run // width, 1] * reach
        for _ in range(sizes[run]):
            i = src[row]
            gi = cell(scalars, targets[i, 2] * gw, dx, gw - ONE)
            gj = cell(scalars, targets[i, 3] * gh, dy, gh - ONE)
            slots[row] = int(targets[i, 0]) << 28 | int(gj) << 14 | int(gi)
            row += uint64(1)
    return slots


@helper
def settle(
    targets: Array, settings: Any, cells: Array, anchors: Array, sizes: Array, src: Array
) -> int:
    """Leave one claim a slot in one level's runs, and return how many are left."""
    width, grid = len(anchors), (cells[0], cells[1])
    slots, ends = _slots(targets, grid, settings[t.REACH], sizes, src), sizes.cumsum()
    wins = np.ones(len(src), np.uint8)
    for a in range(width):  # one hash table an anchor is small enough to stay in cache
        anchor, bits = eight(anchors[a]), 2
        while 1 << bits < 3 * sizes[a::width].sum():
            bits += 1
        holders = np.zeros(1 << bits, np.uint32)  # a claim's row plus one
        for run in range(a, len(sizes), width):
            for row in range(ends[run] - sizes[run], ends[run]):
                slot = slots[row]
                place = (uint64(slot) * _GOLDEN) >> uint64(64 - bits)
                while holders[place] and slots[holders[place] - uint64(1)] != slot:
                    place = (place + uint64(1)) & uint64(len(holders) - 1)
                winner = row
                if holders[place]:
                    rival = holders[place] - uint64(1)
                    ours = _rank(targets, src[row], settings, anchor, grid, slot)
                    theirs = _rank(targets, src[rival], settings, anchor, grid, slot)
                    winner, loser = (row, rival) if ours < theirs else (rival, row)
                    wins[loser] = 0
                holders[place] = winner + uint64(1)

    end = uint64(0)
    for run in range(len(sizes)):
        start = end
        for row in range(ends[run] - sizes[run], ends[run]):
            src[end] = src[row]
            end += wins[row]
        sizes[run] = end - start
    return int(np.int64(end))
