"""Max-IoU: for each size of anchor, a label visits the cells where the IoU can matter."""

from typing import Any, cast

import numba
import numpy as np

from assign_core.arrays import Array
from assign_core.backends import lattice, scalars
from assign_core.backends import numba_claims as shared
from assign_core.backends.jit import array, helper, kernel
from assign_core.backends.lattice import X, Y, axis, box_at, key_of, position, slot_of, span
from assign_core.backends.numba_claims import CLAIMER, TOO_MANY, Scene, beats, is_past, offer
from assign_core.checks import Limits
from assign_core.layout import Layout
from assign_core.result import Assignment
from assign_core.rules import MaxIoU
from assign_core.rules.boxes import ZERO, Box, area, box_around, centre, iou


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    labels, rule = shared.read_labels(targets, layout, limits), cast(MaxIoU, layout.head.rule)
    bars = np.empty(len(labels.boxes), np.float32)
    settings = rule.high, rule.low, rule.allow_low_quality, bars
    slots = shared.settle(
        shared.gather(_claim, labels, layout, limits, 192, *settings), bars, rule.low
    )
    limits.check_rows(len(slots.keys))

    # A slot that is positive below `low` may have a better label, which had no cause to claim it.
    weak = np.flatnonzero(slots.scores < np.float32(rule.low))
    keys, scores, owners = (column[weak] for column in slots)
    scene, most = shared.scene_of(labels, layout), shared.most_claims(limits)
    if _contest(scene, (keys, scores, owners), most) == TOO_MANY:
        shared.refuse_work(limits)
    slots.owners[weak] = owners
    return shared.as_result(slots, labels, layout, limits)


@helper
def _window(label: Box, xs: Any, ys: Any, aw: float, ah: float, least: float) -> Any:
    """(left, right, top, bottom): the cells where an anchor's IoU can be `least` or more.

    That takes an overlap of least / (1 + least) of the two areas. No overlap is higher than the
    lower box, which gives the width that it needs; the same holds across.
    """
    x1, y1, x2, y2 = label
    blur = 5e-7 * (max(abs(x1), abs(x2), abs(y1), abs(y2)) + aw + ah)  # of an anchor's corners
    areas = area(label) + max(aw - blur, 0.0) * max(ah - blur, 0.0)
    needed = 0.99999 * least / (1 + least) * areas
    widest, highest = min(x2 - x1, aw + blur), min(y2 - y1, ah + blur)
    if needed > widest * highest:
        return 0, 0, 0, 0
    dx, dy = aw / 2 + blur - needed / highest, ah / 2 + blur - needed / widest
    return span(xs, x1 - dx, x2 + dx) + span(ys, y1 - dy, y2 + dy)


@helper
def _best_nearby(label: Box, axes: Array, sizes: Array, counts: Array) -> Any:
    """The best IoU in the nearest cells. Only rounding lets another cell do better."""
    (cx, cy), best = centre(label), ZERO
    for level in range(len(axes)):
        xs, ys = axis(axes, level, X), axis(axes, level, Y)
        x = position(xs, lattice.nearest_cell(xs, cx))
        y = position(ys, lattice.nearest_cell(ys, cy))
        for a in range(counts[level]):
            anchor = box_around(x, y, sizes[level, a, 0], sizes[level, a, 1])
            best = scalars.maximum(iou(scalars, label, anchor), best)
    return best


@kernel(*CLAIMER, numba.float32, numba.float32, numba.boolean, array("float32", 1))
def _claim(
    scene: Scene,
    claims: Any,
    most: int,
    high: float,
    low: float,
    allow_low_quality: bool,
    bars: Array,
) -> int:
    """Also sets `bars`: for each label, the IoU from which it makes an anchor positive."""
    labels, images, axes, sizes, counts = scene
    found = visits = 0
    for i in range(len(labels)):
        label, best = box_at(labels, i), ZERO
        if not area(label) > 0:
            continue
        least = min(low, _best_nearby(label, axes, sizes, counts)) if allow_low_quality else low
        for level in range(len(axes)):
            xs, ys = axis(axes, level, X), axis(axes, level, Y)
            visits += counts[level]
            for a in range(counts[level]):
                aw, ah = sizes[level, a, 0], sizes[level, a, 1]
                left, right, top, bottom = _window(label, xs, ys, aw, ah, least)
                for gj in range(top, bottom):
                    y, row = position(ys, gj), key_of(level, images[i], a, gj, 0)
                    for gi in range(left, right):
                        score = iou(scalars, label, box_around(position(xs, gi), y, aw, ah))
                        wanted, best = (score >= least) & (score > 0), scalars.maximum(score, best)
                        found = offer(claims, found, row + gi, score, i, wanted)
                    visits += 1 + right - left
                    if is_past(most, found, visits):
                        return TOO_MANY
        if is_past(most, found, visits):
            return TOO_MANY
        bars[i] = min(high, best) if allow_low_quality else high
    return found


@helper
def _seek(keys: Array, at: int, key: int) -> int:
    """The first place from `at` whose key is `key` or more. Quick if that is near."""
    step = 1
    while at + step <= len(keys) and keys[at + step - 1] < key:
        at, step = at + step, 2 * step
    while step > 1:
        step //= 2
        at += step * (keys[min(at + step, len(keys)) - 1] < key)
    return min(at, len(keys))


@kernel(*CLAIMER)
def _contest(scene: Scene, claims: Any, most: int) -> int:
    """Give each of these slots to its best label. A label skips to the slots that it overlaps."""
    (labels, images, axes, sizes, _), (keys, scores, owners) = scene, claims
    visits = 0
    for i in range(len(labels)):
        label, at = box_at(labels, i), 0
        for level in range(len(axes) if area(label) > 0 else 0):
            xs, ys = axis(axes, level, X), axis(axes, level, Y)
            at = _seek(keys, at, key_of(level, images[i], 0, 0, 0))
            while at < len(keys) and keys[at] < key_of(level, images[i] + 1, 0, 0, 0):
                a = slot_of(keys[at])[2]
                aw, ah = sizes[level, a, 0], sizes[level, a, 1]
                first = key_of(level, images[i], a, 0, 0)
                left, right, top, bottom = _window(label, xs, ys, aw, ah, ZERO)
                at = _seek(keys, at, first + key_of(0, 0, 0, top, 0))
                while at < len(keys) and keys[at] < first + key_of(0, 0, 0, bottom, 0):
                    _, _, _, gj, gi = slot_of(keys[at])
                    visits += 1
                    if not left <= gi < right:
                        at = _seek(keys, at, first + key_of(0, 0, 0, gj + (gi >= right), left))
                        continue
                    anchor = box_around(position(xs, gi), position(ys, gj), aw, ah)
                    score = iou(scalars, label, anchor)
                    if beats(score, i, scores[at], owners[at]):
                        scores[at], owners[at] = score, i
                    at += 1
                at = _seek(keys, at, first + key_of(0, 0, 1, 0, 0))
                visits += 1
        if is_past(most, 0, visits):
            return TOO_MANY
    return 0
