"""Why labels are unmatched, for every rule."""

from types import ModuleType

from assign_core.analysis import modern_steps, yolo_steps
from assign_core.analysis.batches import claims
from assign_core.analysis.steps import CROWDED_OUT, NO_AREA, Miss
from assign_core.arrays import Array
from assign_core.checks import has_area
from assign_core.layout import Layout
from assign_core.rules import YoloRule


def steps_of(layout: Layout) -> ModuleType:
    """The module with `anchor_steps`, `cell_steps` and `misses` for the layout's rule."""
    return yolo_steps if isinstance(layout.head.rule, YoloRule) else modern_steps


def causes(layout: Layout, unmatched: Array) -> list[Miss]:
    """For each of these rows of targets, which got no positive."""
    area = has_area(unmatched[:, 4], unmatched[:, 5])
    found = [CROWDED_OUT if flag else NO_AREA for flag in area.tolist()]
    unfit = claims(unmatched, layout).unmatched
    unfit = unfit[area[unfit]]
    misses = steps_of(layout).misses(layout, unmatched[unfit])
    for row, miss in zip(unfit.tolist(), misses, strict=True):
        found[row] = miss
    return found
