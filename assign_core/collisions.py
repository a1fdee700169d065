"""Who gets a slot (level, image, anchor, cell) that several labels claim."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from assign_core.arrays import Array

Collisions: TypeAlias = Literal["keep", "first", "last", "best_fit"]
POLICIES: tuple[Collisions, ...] = get_args(Collisions)
KEEP, FIRST, LAST, BEST_FIT = range(4)

HALF = np.float32(0.5)


def precedence(policy: int, cost: Array, tx: Array, ty: Array, src: Array) -> Array:
    """Sort keys of a claim, most significant first; the lowest wins.

    `cost` is the rule's own, and (tx, ty) the label's centre measured from the cell's corner.
    """
    if policy == BEST_FIT:
        dx, dy = tx - HALF, ty - HALF
        return cost, dx * dx + dy * dy, src
    tie = tx - tx
    return tie, tie, src if policy == FIRST else -src
