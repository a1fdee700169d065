"""What max-IoU, ATSS and FCOS share: from the labels' claims on slots to a result.

A rule's kernel lists claims. Sorting them brings those for one slot together and puts the slots in
the result's order, so nothing here is as large as a grid.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numba
import numpy as np

from assign_core.arrays import Array
from assign_core.backends.jit import all_valid, array, helper, kernel
from assign_core.backends.lattice import CELLS, LEVEL, X, Y, lattice_for, slot_of
from assign_core.checks import Limits, host_targets, last_index, refuse_targets
from assign_core.errors import InvalidInput
from assign_core.layout import Layout
from assign_core.result import Assignment, Counts
from assign_core.rules.boxes import ZERO, label_box

IGNORED = -1  # in place of a slot's owner
TOO_MANY = -1  # in place of a number of claims

# Crowded labels claim the same slots over and over, so a small reply can hide any amount of work.
# A batch may make as many claims as it may have rows, and visit this many anchors for each.
VISITS_PER_CLAIM = 16
MIN_CLAIMS = 2**20  # so that a low limit on the reply is not also a low limit on crowding

_TARGETS = array("float32", 2, readonly=True)
# Parameter types: each label's box and image, a Lattice, and Claims.
_LABELS = (array("float32", 2), array("int64", 1))
_LATTICE = (array("float32", 3), array("float32", 3), array("int64", 1))
_CLAIMS = (array("int64", 1), array("float32", 1), array("int32", 1))
# A rule's kernel takes these, then its own settings. It returns the number of claims, even of
# those that did not fit, or TOO_MANY as soon as it is past `most` claims or their visits.
CLAIMER = (numba.types.Tuple(_LABELS + _LATTICE), numba.types.Tuple(_CLAIMS), numba.int64)

Scene: TypeAlias = tuple[Array, ...]
"""The labels' boxes and images, then a Lattice. Numba is slow to take in a named tuple."""


class Labels(NamedTuple):
    targets: Array  # (N, 6) float32, checked
    boxes: Array  # (N, 4) float32: x1, y1, x2, y2 in pixels
    images: Array  # (N,) int64


class Claims(NamedTuple):
    keys: Array  # int64: the slot
    scores: Array  # float32: the highest wins
    owners: Array  # int32: the row of targets


def read_labels(targets: Any, layout: Layout, limits: Limits) -> Labels:
    rows = host_targets(targets)
    limits.check_labels(len(rows))
    labels = Labels(rows, np.empty((len(rows), 4), np.float32), np.empty(len(rows), np.int64))
    last = last_index(layout.batch_size), last_index(layout.head.num_classes)
    if not _to_pixels(*labels, *layout.image_size, *last):
        refuse_targets(rows, layout.batch_size, layout.head.num_classes)
    return labels


def scene_of(labels: Labels, layout: Layout) -> Scene:
    return labels.boxes, labels.images, *lattice_for(layout)


def most_claims(limits: Limits) -> int:
    return min(max(limits.max_rows, MIN_CLAIMS), 2**40)


def refuse_work(limits: Limits) -> NoReturn:
    most = most_claims(limits)
    raise InvalidInput(
        f"the labels claim over {most:,} slots or lie near over {most * VISITS_PER_CLAIM:,} "
        f"anchors, past the limit for a reply of {limits.max_reply_bytes / 2**20:g} MiB "
        "(max_reply_bytes); split the batch"
    )


def gather(
    claimer: Callable[..., int],
    labels: Labels,
    layout: Layout,
    limits: Limits,
    usual: int,
    *settings: Any,
) -> Claims:
    """Run a rule's kernel with room for `usual` claims a label, and again if that is too little."""
    room, most = min(usual * (len(labels.boxes) + 16), MIN_CLAIMS), most_claims(limits)
    while True:
        claims = _empty(room + 1)
        found = claimer(scene_of(labels, layout), tuple(claims), most, *settings)
        if found == TOO_MANY:
            refuse_work(limits)
        if found <= room:
            return Claims(claims.keys[:found], claims.scores[:found], claims.owners[:found])
        room = found


def settle(claims: Claims, bars: Array | None = None, low: float = 0) -> Claims:
    """The winning claim of each slot, in order.

    With `bars`, (N,), a slot is positive only if some claim reaches its label's bar. Otherwise it
    is IGNORED if the winner reaches `low`, or else left out.
    """
    slots = _empty(len(claims.keys))
    found = _settle(*claims, claims.keys.argsort(), _NO_BARS if bars is None else bars, low, *slots)
    return Claims(slots.keys[:found], slots.scores[:found], slots.owners[:found])


def as_result(slots: Claims, labels: Labels, layout: Layout, limits: Limits) -> Assignment:
    limits.check_rows(len(slots.keys))
    tally, matched = np.zeros((2, len(layout.shapes)), np.int64), np.zeros(len(labels.boxes), bool)
    unmatched = _count(slots.keys, slots.owners, tally, matched)
    positives, ignored = tally.tolist()
    result = Assignment(layout, Counts(positives, ignored, unmatched, len(matched)))
    axes, sizes, _ = lattice_for(layout)
    strides = np.array(layout.head.strides, np.float32)
    _fill(labels.targets, axes, sizes, strides, slots.keys, slots.owners, matched, *result.regions)
    return result


_NO_BARS = np.empty(0, np.float32)


def _empty(size: int) -> Claims:
    return Claims(np.empty(size, np.int64), np.empty(size, np.float32), np.empty(size, np.int32))


@helper
def offer(claims: Any, found: int, key: int, score: float, owner: int, wanted: bool) -> int:
    """Write a claim, and keep it by counting it. Those that do not fit fall on the last place."""
    keys, scores, owners = claims
    at = np.uint64(min(found, len(keys) - 1))
    keys[at], scores[at], owners[at] = key, score, owner
    return found + wanted


@helper
def is_past(most: int, found: int, visits: int) -> bool:
    return found > most or visits > most * VISITS_PER_CLAIM


@helper
def beats(score: float, owner: int, rival_score: float, rival: int) -> bool:
    return (score > rival_score) | ((score == rival_score) & (owner < rival))


@kernel(_TARGETS, *_LABELS, *[numba.float32] * 4)
def _to_pixels(
    targets: Array,
    boxes: Array,
    images: Array,
    height: float,
    width: float,
    last_image: float,
    last_class: float,
) -> bool:
    """Returns whether the targets pass the input rules."""
    for i in range(len(targets)):
        cx, cy, w, h = targets[i, 2], targets[i, 3], targets[i, 4], targets[i, 5]
        boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = label_box(cx, cy, w, h, width, height)
        images[i] = targets[i, 0]
    return all_valid(targets.T, last_image, last_class)


@kernel(*_CLAIMS, array("intp", 1), array("float32", 1), numba.float32, *_CLAIMS)
def _settle(
    keys: Array,
    scores: Array,
    owners: Array,
    order: Array,
    bars: Array,
    low: float,
    slot_keys: Array,
    slot_scores: Array,
    slot_owners: Array,
) -> int:
    found = at = 0
    while at < len(order):
        key, best, winner, positive = keys[order[at]], ZERO, owners[order[at]], len(bars) == 0
        while at < len(order) and keys[order[at]] == key:
            score, owner = scores[order[at]], owners[order[at]]
            if beats(score, owner, best, winner):
                best, winner = score, owner
            positive = positive or score >= bars[owner]
            at += 1
        slot_keys[found], slot_scores[found] = key, best
        slot_owners[found] = winner if positive else IGNORED
        found += positive | (best >= low)
    return found


@kernel(array("int64", 1), array("int32", 1), array("int64", 2), array("boolean", 1))
def _count(keys: Array, owners: Array, tally: Array, matched: Array) -> int:
    """Adds up each level's positives and ignored slots. Returns the number of unmatched labels."""
    unmatched = len(matched)
    for at in range(len(keys)):
        tally[int(owners[at] == IGNORED), keys[at] >> LEVEL] += 1
        if owners[at] != IGNORED:
            unmatched -= not matched[owners[at]]
            matched[owners[at]] = True
    return unmatched


@kernel(
    _TARGETS,
    *_LATTICE[:2],
    array("float32", 1),
    array("int64", 1),
    array("int32", 1),
    array("boolean", 1),
    array("int64", 2),
    *[array("float32", 2)] * 2,
    *[array("int64", 1)] * 2,
    array("int64", 2),
)
def _fill(
    targets: Array,
    axes: Array,
    sizes: Array,
    strides: Array,
    keys: Array,
    owners: Array,
    matched: Array,
    indices: Array,
    tbox: Array,
    anch: Array,
    unmatched: Array,
    images: Array,
    ignored: Array,
) -> None:
    row = 0
    for i in range(len(targets)):
        images[i] = targets[i, 0]
        if not matched[i]:
            unmatched[row] = i
            row += 1

    row = 0
    for at in range(len(keys)):
        (level, b, a, gj, gi), i = slot_of(keys[at]), owners[at]
        if i == IGNORED:
            k = at - row
            ignored[0, k], ignored[1, k], ignored[2, k], ignored[3, k] = b, a, gj, gi
            continue
        indices[0, row], indices[1, row], indices[2, row], indices[3, row] = b, a, gj, gi
        indices[4, row], indices[5, row] = targets[i, 1], i
        gw, gh = axes[level, X, CELLS], axes[level, Y, CELLS]
        tbox[row, 0] = targets[i, 2] * gw - np.float32(gi)
        tbox[row, 1] = targets[i, 3] * gh - np.float32(gj)
        tbox[row, 2], tbox[row, 3] = targets[i, 4] * gw, targets[i, 5] * gh
        anch[row, 0] = sizes[level, a, 0] / strides[level]
        anch[row, 1] = sizes[level, a, 1] / strides[level]
        row += 1
