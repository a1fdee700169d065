"""The YOLO rules on the CPU: list the claims, allocate the result once, and fill it.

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
from assign_core.backends.numba_yolo_choices import (
    ONE,
    eight,
    fitting_anchors,
    joining_cells,
    settle,
)
from assign_core.checks import Limits, host_targets, refuse_targets
from assign_core.collisions import KEEP
from assign_core.layout import Layout
from assign_core.result import Assignment, Counts, cut
from assign_core.rules.yolo import STEPS, cell

helper(cut)

_INVALID = -1


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    targets = host_targets(targets)
    limits.check_labels(n := len(targets))
    tables = t.tables_for(layout)
    tally = np.empty(len(layout.shapes) + 1, np.int64)
    work = _claim(*tables, targets, limits.max_rows, tally)
    *positives, unmatched = tally.tolist()
    if unmatched == _INVALID:
        refuse_targets(targets, layout.batch_size, layout.head.num_classes)
    limits.check_rows(sum(positives))
    result = Assignment(layout, Counts(positives, [0] * len(positives), unmatched, n))
    _fill(*tables, work, n, tally, result.buffer)
    return result


@helper
def _parts(work: Array, n: int, runs: int) -> tuple[Array, Array, Array, Array]:
    """What `_claim` hands to `_fill`, as one array because each costs a call 0.4 us.

    The labels (6, N), whether each has a claim, the size of each run, and each claim's label.
    """
    labels = work[: 6 * n].view(np.float32).reshape(6, n)
    return labels, work[6 * n : 7 * n], work[7 * n : 7 * n + runs], work[7 * n + runs :]


@helper
def _copy(values: Array, out: Array) -> None:
    for i in range(len(values)):  # Numba's slice assignment does not vectorize
        out[i] = values[i]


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
        centre = uint64(0)
        for a in range(width):
            start = end
            for row in range(centre, centre + sizes[a]):
                label = src[row]
                src[end] = label
                end += uint64(groups[label] >> group) & uint64(1)
            sizes[group * width + a] = end - start
            centre += sizes[a]
    return int(np.int64(end))


_TABLES = array("float32", 1), array("float32", 2), array("float32", 2), numba.int64


@kernel(*_TABLES, array("float32", 2, readonly=True), numba.int64, array("int64", 1))
def _claim(
    options: Array,
    grids: Array,
    anchors: Array,
    width: int,
    targets: Array,
    max_rows: int,
    tally: Array,
) -> Array:
    """`tally` gets the rows of each level, then the number of unmatched labels or _INVALID.

    Past `max_rows`, the rows are only counted.
    """
    n, levels, runs, settings = len(targets), len(grids), len(STEPS) * width, eight(options)
    labels, flat = np.empty((6, n), np.float32), targets.reshape(-1)
    for i in range(n):
        for column in range(6):
            labels[column, i] = flat[uint64(6 * i + column)]
    tally[levels] = _INVALID
    if not all_valid(labels, settings[t.LAST_IMAGE], settings[t.LAST_CLASS]):
        return np.empty(0, np.uint32)

    fits = fitting_anchors(labels[4], labels[5], settings, anchors, levels, width)
    groups = joining_cells(labels[2], labels[3], grids, settings[t.REACH])
    total = tally[levels] = 0
    for level in range(levels):
        tally[level] = _count(fits[level], groups[level])
        total += tally[level]
    if total > max_rows:
        return np.empty(0, np.uint32)

    work = np.empty(7 * n + levels * runs + total + 1, np.uint32)
    kept, matched, run_sizes, src = _parts(work, n, levels * runs)
    _copy(labels.reshape(-1), kept.reshape(-1))
    matched[:] = 0
    for level in range(levels):
        sizes = run_sizes[level * runs :][:runs]
        rows = _list_claims(fits[level], groups[level], width, sizes, src)
        if settings[t.POLICY] == KEEP:
            for i in range(n):
                matched[i] |= fits[level, i] != 0
        else:
            owned = anchors[level * width :][:width]
            rows = settle(targets, settings, grids[level], owned, sizes, src[:rows])
            for row in range(rows):
                matched[src[row]] = 1
        tally[level], src = rows, src[rows:]
    tally[levels] = n - np.int64(matched.sum())
    return work


@helper
def _take(src: Array, first: Array, second: Array, out_first: Array, out_second: Array) -> None:
    """Two columns a loop: one alone is slower, and so are all at once."""
    for row in range(len(src)):
        i = src[row]
        out_first[row], out_second[row] = first[i], second[i]


@helper
def _place(centres: Array, cells: float, shift: float, index: Array, offset: Array) -> None:
    """Along one axis: each label's cell, and its centre measured from that cell."""
    for i in range(len(centres)):
        position = centres[i] * cells
        at = cell(scalars, position, shift, cells - ONE)
        index[i], offset[i] = np.int32(at), position - at


@kernel(*_TABLES, array("uint32", 1), numba.int64, array("int64", 1), array("int64", 1))
def _fill(
    settings: Array,
    grids: Array,
    anchors: Array,
    width: int,
    work: Array,
    n: int,
    tally: Array,
    buffer: Array,
) -> None:
    """Work out each value once a label, then copy it to the rows, few columns at a time."""
    m, runs = tally[:-1].sum(), len(STEPS) * width
    labels, matched, run_sizes, src = _parts(work, n, len(grids) * runs)
    indices, tbox, anch, unmatched, images, _ = cut(buffer, m, tally[-1], n)
    columns, src = indices.reshape(6, m), src[:m]
    b, a, gj, gi, tcls = columns[0], columns[1], columns[2], columns[3], columns[4]

    lost = 0
    for i in range(n if len(unmatched) else 0):
        if not matched[i]:
            unmatched[lost] = i
            lost += 1
    classes = np.empty(n, np.int32)
    _copy(labels[0], images)
    _copy(labels[1], classes)
    _take(src, images, classes, b, tcls)
    _copy(src, columns[5])

    # [0] holds the centre cell, and [1] the current group's cell along the axis that it moves.
    cells, offsets = np.empty((2, 2, n), np.int32), np.empty((2, 2, n), np.float32)
    sizes, w, h = np.empty(2 * n, np.float32), labels[4], labels[5]
    # A (width, height) pair moves as one 64-bit word.
    size_words, anchor_words = sizes.view(np.int64), anchors.view(np.int64)[:, t.GRID_W // 2]
    boxes, end = tbox.view(np.float32), 0
    for level in range(len(grids)):
        gw, gh = grids[level, 0], grids[level, 1]
        for i in range(n):
            sizes[2 * i], sizes[2 * i + 1] = w[i] * gw, h[i] * gh
        for group in range(len(STEPS) if settings[t.REACH] else 1):
            start = end
            for k in range(width):
                count = int(np.int64(run_sizes[level * runs + group * width + k]))
                a[end : end + count] = k
                anch[end : end + count] = anchor_words[level * width + k]
                end += count
            for axis in range(2):
                if group == 0 or STEPS[group, axis]:
                    shift, at = STEPS[group, axis] * settings[t.REACH], (min(group, 1), axis)
                    _place(labels[2 + axis], grids[level, axis], shift, cells[at], offsets[at])
            x, y = (int(STEPS[group, 0] != 0), 0), (int(STEPS[group, 1] != 0), 1)
            rows, tx, ty = src[start:end], offsets[x], offsets[y]
            _take(rows, cells[x], cells[y], gi[start:end], gj[start:end])
            box, words = boxes[4 * start :], tbox[2 * start :]
            for row in range(len(rows)):
                i = rows[row]
                box[4 * row], box[4 * row + 1], words[2 * row + 1] = tx[i], ty[i], size_words[i]
