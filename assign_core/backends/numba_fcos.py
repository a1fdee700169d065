"""FCOS: each label visits the points near its centre, on the levels whose range it can meet."""

from functools import lru_cache
from typing import Any, cast

import numba

from assign_core.arrays import Array
from assign_core.backends import numba_claims as shared
from assign_core.backends import scalars
from assign_core.backends.jit import array, helper, kernel
from assign_core.backends.lattice import X, Y, axis, box_at, key_of, position, span
from assign_core.backends.numba_claims import CLAIMER, TOO_MANY, Scene, is_past, offer
from assign_core.checks import Limits
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.result import Assignment
from assign_core.rules import FCOS
from assign_core.rules.boxes import centre

_is_claimed, _score = helper(FCOS.claims), helper(FCOS.score)
_ranges = lru_cache(CACHED_LAYOUTS)(FCOS.ranges)


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    labels, rule = shared.read_labels(targets, layout, limits), cast(FCOS, layout.head.rule)
    ranges = _ranges(tuple(layout.head.strides))
    claims = shared.gather(_claim, labels, layout, limits, 16, rule.radius, ranges)
    return shared.as_result(shared.settle(claims), labels, layout, limits)


@kernel(*CLAIMER, numba.float32, array("float32", 2))
def _claim(scene: Scene, claims: Any, most: int, radius: float, ranges: Array) -> int:
    labels, images, axes, sizes, counts = scene
    found = visits = 0
    for i in range(len(labels)):
        x1, y1, x2, y2 = label = box_at(labels, i)
        (cx, cy), side, score = centre(label), max(x2 - x1, y2 - y1), _score(label)
        for level in range(len(axes)):
            xs, ys = axis(axes, level, X), axis(axes, level, Y)
            visits += counts[level]
            for a in range(counts[level]):
                width = sizes[level, a, 0]
                lower, upper = ranges[level, 0] * width, ranges[level, 1] * width
                # From inside, the farthest edge is between a half and a whole side away.
                if side < lower or side > 2 * upper:
                    continue
                near = radius * width
                left, right = span(xs, max(x1, cx - near), min(x2, cx + near))
                top, bottom = span(ys, max(y1, cy - near), min(y2, cy + near))
                for gj in range(top, bottom):
                    y, row = position(ys, gj), key_of(level, images[i], a, gj, 0)
                    for gi in range(left, right):
                        x = position(xs, gi)
                        wanted = _is_claimed(scalars, label, x, y, near, lower, upper)
                        found = offer(claims, found, row + gi, score, i, wanted)
                    visits += 1 + right - left
                    if is_past(most, found, visits):
                        return TOO_MANY
        if is_past(most, found, visits):
            return TOO_MANY
    return found
