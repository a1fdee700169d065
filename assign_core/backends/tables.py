"""A YOLO layout as the float32 tables that both backends read."""

from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import last_index
from assign_core.collisions import POLICIES
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.rules.yolo import YOLO_RULES

# The entries of Tables.settings.
RULE, THRESHOLD, REACH, TAKES_BEST, RESCUE, POLICY, LAST_IMAGE, LAST_CLASS = range(8)
# The columns of Tables.anchors: what a label's size is multiplied by for the rule, the anchor in
# the same units, the anchor in grid units, its index in the head's table, and whether a level
# owns it.
SCALE_W, SCALE_H, MATCH_W, MATCH_H, GRID_W, GRID_H, INDEX, OWNED = range(8)
PADDING = (1, 1, 1, 1, 1, 1, -1, 0)


class Tables(NamedTuple):
    settings: Array  # (8,)
    grids: Array  # (L, 2): width, height
    anchors: Array  # (L * width + spare, 8): level by level, padded, then those in no level
    width: int  # the most anchors on a level


@lru_cache(CACHED_LAYOUTS)
def tables_for(layout: Layout) -> Tables:
    head, rule = layout.head, layout.head.rule
    assert isinstance(rule, YOLO_RULES)
    sizes, masks = head.as_table()
    pixels = np.array(sizes, np.float32)
    grids = np.array([(w, h) for h, w in layout.shapes], np.float32)
    normalized = pixels / np.array(layout.image_size[::-1], np.float32)
    width = max(head.anchor_counts)

    rows: list[tuple[float, ...]] = []
    for mask, grid, stride in zip(masks, grids, head.strides, strict=True):
        in_cells = pixels / np.float32(stride)
        scale, matched = (grid, in_cells) if rule.in_grid_units else ((1, 1), normalized)
        rows += [(*scale, *matched[k], *in_cells[k], k, 1) for k in mask]
        rows += [PADDING] * (width - len(mask))
    if rule.takes_best:  # an anchor in no mask can still be a label's best
        spare = sorted(set(range(len(sizes))) - set(chain(*masks)))
        rows += [(1, 1, *normalized[k], 1, 1, k, 0) for k in spare]

    settings = (
        YOLO_RULES.index(type(rule)),
        rule.threshold,
        rule.reach,
        rule.takes_best,
        head.rescue,
        POLICIES.index(head.collisions),
        last_index(layout.batch_size),
        last_index(head.num_classes),
    )
    return Tables(np.array(settings, np.float32), grids, np.array(rows, np.float32), width)
