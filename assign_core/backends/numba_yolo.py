"""The YOLO rules on the CPU: find the claims, allocate the result once, and fill it.

A run is the rows of one (level, cell group, anchor), and a claim is one label in a run. Inner
loops are branch-free and their indices unsigned, since both cost more here than the arithmetic.
"""

from typing import Any

import numba
import numpy as np
from numpy import uint64

from assign_core.arrays import Array
from assign_core.backends import scalars
from assign_core.backends import tables as t
from assign_core.backends.jit import all_valid, array, helper, kernel, popcount
from assign_core.checks import Limits, has_area, host_targets, refuse_targets
from assign_core.collisions import KEEP, precedence
from assign_core.layout import Layout
from assign_core.result import Assignment, Counts, cut
from assign_core.rules.yolo import STEPS, YOLO_RULES, cell, neighbours

_match_ratio, _match_iou, _match_centre = (helper(rule.match) for rule in YOLO_RULES)
for _function in (neighbours, cell, precedence, cut):
    helper(_function)

_ONE = np.float32(1)
_GOLDEN = uint64(0x9E3779B97F4A7C15)  # 2^64 / the golden ratio, for Fibonacci hashing
_INVALID = -1


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    labels = host_targets(targets)
    limits.check_labels(len(labels))
    tables = t.tables_for(layout)
    tally = np.empty(len(layout.shapes) + 1, np.int64)
    claims = _claim(labels, *tables, limits.max_rows, tally)
    *positives, unmatched = tally.tolist()
    if unmatched == _INVALID:
        refuse_targets(labels, layout.batch_size, layout.head.num_classes)
    limits.check_rows(sum(positives))
    result = Assignment(layout, Counts(positives, [0] * len(positives), unmatched, len(labels)))
    _fill(labels, *tables, claims, tally, result.buffer)
    return result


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
def _eight(row: Array) -> Any:
    """A table row as a tuple, which stays in registers."""
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7]


@helper
def _best_anchors(w: Array, h: Array, settings: Any, anchors: Array, owned_only: bool) -> Array:
    """(N,): the table index of each label's cheapest anchor, the lowest on a tie."""
    best = np.full(len(w), np.inf, np.float32)
    lowest = np.full(len(w), np.inf, np.float32)
    for k in range(len(anchors)):
        anchor = _eight(anchors[k])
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
def _fits(w: Array, h: Array, settings: Any, anchors: Array, levels: int, width: int) -> Array:
    """(L, N) uint64: bit a says that anchor a fits the label."""
    fits = np.zeros((levels, len(w)), uint64)
    for k in range(levels * width):
        anchor, bits, a = _eight(anchors[k]), fits[k // width], uint64(k % width)
        if anchor[t.OWNED]:
            for i in range(len(w)):
                fit, _ = _match(settings, anchor, w[i], h[i])
                bits[i] |= uint64(fit & has_area(w[i], h[i])) << a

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
def _groups(cx: Array, cy: Array, grids: Array, reach: float) -> Array:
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
def _count(fits: Array, groups: Array) -> int:
    """The claims of one level."""
    total = 0
    for i in range(len(fits)):
        total += popcount(fits[i]) * popcount(uint64(groups[i]))
    return total


@helper
def _list_claims(fits: Array, groups: Array, width: int, sizes: Array, src: Array) -> int:
    """One level's runs. Each label is written, and kept by moving on, so `src` has one to spare."""
    end = uint64(0)
    for a in range(width):
        start = end
        for i in range(len(fits)):
            src[end] = i
            end += (fits[i] >> uint64(a)) & uint64(1)
        sizes[a] = end - start
    for group in range(1, len(STEPS)):
        centre = src
        for a in range(width):
            start = end
            for j in range(sizes[a]):
                label = centre[j]
                src[end] = label
                end += uint64(groups[label] >> group) & uint64(1)
            sizes[group * width + a] = end - start
            centre = centre[sizes[a] :]
    return np.int64(end)  # type: ignore[return-value]


@helper
def _settle(
    targets: Array, settings: Any, grid: Array, anchors: Array, sizes: Array, src: Array
) -> int:
    """Leave one claim a slot in one level's runs, through a hash table from slot to claim."""
    width, gw, gh, reach = len(anchors), grid[0], grid[1], settings[t.REACH]
    policy = int(settings[t.POLICY])
    bits = 2
    while 1 << bits < 3 * len(src):
        bits += 1
    holders = np.zeros(1 << bits, np.uint32)  # a claim's position plus one
    slots = np.empty(len(src), uint64)
    wins = np.ones(len(src), np.uint8)
    row = uint64(0)
    for run in range(len(sizes)):
        a, dx, dy = run % width, STEPS[run // width, 0] * reach, STEPS[run // width, 1] * reach
        anchor = _eight(anchors[a])
        for _ in range(sizes[run]):
            i = src[row]
            gi = cell(scalars, targets[i, 2] * gw, dx, gw - _ONE)
            gj = cell(scalars, targets[i, 3] * gh, dy, gh - _ONE)
            slots[row] = slot = uint64(int(targets[i, 0]) << 34 | a << 28 | int(gj) << 14 | int(gi))
            place = (slot * _GOLDEN) >> uint64(64 - bits)
            while holders[place] and slots[holders[place] - uint64(1)] != slot:
                place = (place + uint64(1)) & uint64(len(holders) - 1)
            winner = row
            if holders[place]:
                rival = holders[place] - uint64(1)
                ours = _rank(targets, i, settings, anchor, policy, gw, gh, gi, gj)
                theirs = _rank(targets, src[rival], settings, anchor, policy, gw, gh, gi, gj)
                winner, loser = (row, rival) if ours < theirs else (rival, row)
                wins[loser] = 0
            holders[place] = winner + uint64(1)
            row += uint64(1)

    row = end = uint64(0)
    for run in range(len(sizes)):
        start = end
        for _ in range(sizes[run]):
            src[end] = src[row]
            end += wins[row]
            row += uint64(1)
        sizes[run] = end - start
    return np.int64(end)  # type: ignore[return-value]


@helper
def _rank(targets: Array, i: int, settings: Any, anchor: Any, policy: int, gw, gh, gi, gj) -> Any:
    _, cost = _match(settings, anchor, targets[i, 4], targets[i, 5])
    return precedence(policy, cost, targets[i, 2] * gw - gi, targets[i, 3] * gh - gj, np.int64(i))


_INPUTS = (
    array("float32", 2, readonly=True),
    array("float32", 1),
    array("float32", 2),
    array("float32", 2),
    numba.int64,
)


@kernel(*_INPUTS, numba.int64, array("int64", 1))
def _claim(
    targets: Array,
    options: Array,
    grids: Array,
    anchors: Array,
    width: int,
    max_rows: int,
    tally: Array,
) -> Array:
    """Returns the size of each run, a matched flag for each label, and each claim's label.

    `tally` gets the rows of each level, then the number of unmatched labels or _INVALID. Past
    `max_rows`, only the rows are counted.
    """
    n, levels, runs, settings = len(targets), len(grids), len(STEPS) * width, _eight(options)
    labels, flat = np.empty((6, n), np.float32), targets.reshape(-1)
    for i in range(n):
        for column in range(6):
            labels[column, i] = flat[uint64(6 * i + column)]
    tally[levels] = _INVALID
    if not all_valid(labels, settings[t.LAST_IMAGE], settings[t.LAST_CLASS]):
        return np.empty(0, np.uint32)

    fits = _fits(labels[4], labels[5], settings, anchors, levels, width)
    groups = _groups(labels[2], labels[3], grids, settings[t.REACH])
    total = tally[levels] = 0
    for level in range(levels):
        tally[level] = _count(fits[level], groups[level])
        total += tally[level]
    if total > max_rows:
        return np.empty(0, np.uint32)

    claims = np.empty(levels * runs + n + total + 1, np.uint32)
    matched, src = claims[levels * runs :][:n], claims[levels * runs + n :]
    matched[:] = 0
    for level in range(levels):
        sizes = claims[level * runs :][:runs]
        rows = _list_claims(fits[level], groups[level], width, sizes, src)
        if settings[t.POLICY] == KEEP:
            for i in range(n):
                matched[i] |= fits[level, i] != 0
        else:
            owned = anchors[level * width :][:width]
            rows = _settle(targets, settings, grids[level], owned, sizes, src[:rows])
            for row in range(rows):
                matched[src[row]] = 1
        tally[level], src = rows, src[rows:]
    tally[levels] = n - np.int64(matched.sum())
    return claims


@helper
def _place(centres: Array, cells: float, shift: float, index: Array, offset: Array) -> None:
    """Along one axis: each label's cell, and its centre measured from that cell."""
    for i in range(len(centres)):
        position = centres[i] * cells
        at = cell(scalars, position, shift, cells - _ONE)
        index[i], offset[i] = np.int32(at), position - at


@helper
def _take(values: Array, src: Array, out: Array) -> None:
    for row in range(len(src)):
        out[row] = values[src[row]]


@kernel(*_INPUTS, array("uint32", 1), array("int64", 1), array("int64", 1))
def _fill(
    targets: Array,
    settings: Array,
    grids: Array,
    anchors: Array,
    width: int,
    claims: Array,
    tally: Array,
    buffer: Array,
) -> None:
    """Work out each value once a label, then copy it to the rows a column at a time."""
    n, m, runs = len(targets), tally[:-1].sum(), len(STEPS) * width
    matched, src = claims[len(grids) * runs :][:n], claims[len(grids) * runs + n :][:m]
    indices, tbox, anch, unmatched, images, _ = cut(buffer, m, tally[-1], n)
    columns = indices.reshape(6, m)
    b, a, gj, gi, tcls = columns[0], columns[1], columns[2], columns[3], columns[4]

    centres, classes = np.empty((2, n), np.float32), np.empty(n, np.int32)
    lost = 0
    for i in range(n):
        images[i], classes[i] = targets[i, 0], targets[i, 1]
        centres[0, i], centres[1, i] = targets[i, 2], targets[i, 3]
        if not matched[i]:
            unmatched[lost] = i
            lost += 1
    _take(images, src, b)
    _take(classes, src, tcls)
    for row in range(m):
        columns[5, row] = src[row]

    # [0] holds the centre cell, and [1] the current group's cell along the axis that it moves.
    cells, offsets = np.empty((2, 2, n), np.int32), np.empty((2, 2, n), np.float32)
    sizes = np.empty(2 * n, np.float32)
    # A (width, height) pair moves as one 64-bit word.
    size_words, anchor_words = sizes.view(np.int64), anchors.view(np.int64)[:, t.GRID_W // 2]
    boxes, end = tbox.view(np.float32), 0
    for level in range(len(grids)):
        gw, gh = grids[level, 0], grids[level, 1]
        for i in range(n):
            sizes[2 * i], sizes[2 * i + 1] = targets[i, 4] * gw, targets[i, 5] * gh
        for group in range(len(STEPS) if settings[t.REACH] else 1):
            start = end
            for k in range(width):
                count = np.int64(claims[level * runs + group * width + k])
                a[end : end + count] = k
                anch[end : end + count] = anchor_words[level * width + k]
                end += count
            for axis in range(2):
                if group == 0 or STEPS[group, axis]:
                    shift, at = STEPS[group, axis] * settings[t.REACH], (min(group, 1), axis)
                    _place(centres[axis], grids[level, axis], shift, cells[at], offsets[at])
            x, y = (int(STEPS[group, 0] != 0), 0), (int(STEPS[group, 1] != 0), 1)
            rows, tx, ty = src[start:end], offsets[x], offsets[y]
            _take(cells[x], rows, gi[start:end])
            _take(cells[y], rows, gj[start:end])
            box, words = boxes[4 * start :], tbox[2 * start :]
            for row in range(len(rows)):
                i = rows[row]
                box[4 * row], box[4 * row + 1], words[2 * row + 1] = tx[i], ty[i], size_words[i]
