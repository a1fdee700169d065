"""audit: which labels of a data set train, where, and what would train more of them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from assign_core.analysis.anchors import refit
from assign_core.analysis.batches import ImageSize, batches, each, layout_at, level_names, run
from assign_core.analysis.causes import causes
from assign_core.analysis.steps import Miss, plain
from assign_core.analysis.tally import Tally, tally
from assign_core.arrays import Array
from assign_core.checks import MAX_CELLS, has_area
from assign_core.formats.dataset import Dataset, Progress, silent
from assign_core.head import Head
from assign_core.layout import Layout
from assign_core.rules import CenterCell, ShapeIoU, SizeRatio, YoloRule

SIZE_EDGES = (4, 8, 16, 32, 64, 128, 256)  # the square root of a label's area, in input pixels
# Max-IoU, ATSS and FCOS cost up to 50 times as much a label as the YOLO rules. Past this many
# labels, their what-ifs come from a sample of about this many.
WHAT_IF_LABELS = 100_000


class Group(NamedTuple):
    name: str
    labels: int
    unmatched: int
    positives: list[int]  # by level


class AnchorUse(NamedTuple):
    level: str | None  # None for an anchor in no mask
    a: int  # within the level; for an anchor in no mask, within the table
    size: Sequence[float]
    positives: int


class SlotCounts(NamedTuple):
    positive: int
    negative: int
    ignored: int
    contested: int  # claimed more than once


class WhatIf(NamedTuple):
    change: str
    unmatched: int
    positives: list[int]


class Unmatched(NamedTuple):
    file: str
    line: int
    name: str  # of the class
    width: float  # in input pixels
    height: float
    miss: Miss


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    dataset: Dataset
    layout: Layout
    sizes: Array  # (N, 2): each label's width and height in input pixels
    unmatched: Array  # rows of the data set's labels
    misses: list[Miss]  # why, for each of those
    positives: list[int]  # by level
    by_anchor: list[AnchorUse]
    by_class: list[Group]
    by_size: list[Group]
    slots: SlotCounts
    without_own_slot: int  # labels that claim slots, but none that is not claimed again
    best_possible_recall: float  # the share of labels that claim a slot
    what_if: list[WhatIf]
    what_if_sample: float  # the share of the labels behind those; below 1, they are scaled up

    @property
    def unused_anchors(self) -> list[AnchorUse]:
        return [anchor for anchor in self.by_anchor if not anchor.positives]

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(miss.cause for miss in self.misses).most_common())

    def unmatched_labels(self) -> Iterator[Unmatched]:
        data, rows = self.dataset, self.unmatched
        ids, lines = data.labels[rows, :2].astype(int), data.lines[rows]
        for (image, cls), line, (w, h), miss in zip(
            ids, lines, self.sizes[rows].astype(float).round(2), self.misses, strict=True
        ):
            name = data.class_name(int(cls))
            yield Unmatched(data.files[image], int(line), name, float(w), float(h), miss)

    def as_json(self) -> dict[str, Any]:
        return {
            "images": len(self.dataset.images),
            "labels": len(self.sizes),
            "unmatched": len(self.unmatched),
            "positives": self.positives,
            "levels": level_names(self.layout.head),
            "image_size": self.layout.image_size,
            "best_possible_recall": self.best_possible_recall,
            "slots": plain(self.slots),
            "positive_to_negative": self.slots.positive / max(self.slots.negative, 1),
            "without_own_slot": self.without_own_slot,
            "causes": self.causes,
            "what_if_sample": self.what_if_sample,
            **{
                name: plain(getattr(self, name))
                for name in ("by_anchor", "unused_anchors", "by_class", "by_size", "what_if")
            },
            "unmatched_labels": [
                {"file": file, "line": line, "class": name, "width": w, "height": h}
                | {"cause": miss.cause, "detail": miss.detail}
                for file, line, name, w, h, miss in self.unmatched_labels()
            ],
        }


def audit(
    dataset: Dataset, head: Head, image_size: ImageSize = 640, *, progress: Progress = silent
) -> Audit:
    """Assign every label, letterboxed and without augmentation, and sum up the outcome."""
    layout = layout_at(head, image_size)
    targets = dataset.targets(layout.image_size)
    sizes = targets[:, 4:] * np.array(layout.image_size[::-1], np.float32)
    counts = tally(targets, layout, progress)
    lost = ~counts.by_label.any(axis=0)
    unmatched = targets[lost]
    misses = [miss for rows in batches(unmatched) for miss in causes(layout, unmatched[rows])]

    classes, class_of = np.unique(targets[:, 1], return_inverse=True)
    size_of = np.digitize(np.sqrt(sizes[:, 0] * sizes[:, 1]), SIZE_EDGES)
    size_names = [f"{low} to {high} px" for low, high in pairwise((0, *SIZE_EDGES))]
    per_image = sum(a * h * w for a, (h, w) in zip(head.anchor_counts, layout.shapes, strict=True))
    negative = len(dataset.images) * per_image - counts.positive_slots - counts.ignored_slots
    return Audit(
        dataset,
        layout,
        sizes,
        np.flatnonzero(lost),
        misses,
        counts.by_label.sum(axis=1).tolist(),
        _anchor_uses(head, counts),
        _groups([dataset.class_name(int(cls)) for cls in classes], class_of, lost, counts),
        _groups([*size_names, f"{SIZE_EDGES[-1]} px and up"], size_of, lost, counts),
        SlotCounts(counts.positive_slots, negative, counts.ignored_slots, counts.contested_slots),
        counts.fitting - counts.owners,
        counts.fitting / len(targets) if len(targets) else 1.0,
        *_what_if(dataset, layout, targets, sizes, progress),
    )


def _groups(names: list[str], group: Array, lost: Array, counts: Tally) -> list[Group]:
    labels, unmatched, *positives = (
        np.bincount(group, weights, len(names)).astype(np.int64).tolist()
        for weights in (None, lost, *counts.by_label)
    )
    return [
        Group(name, labels[i], unmatched[i], [level[i] for level in positives])
        for i, name in enumerate(names)
        if labels[i]
    ]


def _anchor_uses(head: Head, counts: Tally) -> list[AnchorUse]:
    if head.anchors is None:
        return []
    table, masks = head.as_table()
    uses = [
        AnchorUse(level, a, table[k], int(positives[a]))
        for level, mask, positives in zip(level_names(head), masks, counts.by_anchor, strict=True)
        for a, k in enumerate(mask)
    ]
    spare = sorted(set(range(len(table))) - set(chain(*masks)))
    return uses + [AnchorUse(None, k, table[k], 0) for k in spare]


def _alternatives(layout: Layout, sizes: Array) -> dict[str, Layout]:
    head, rule, (height, width) = layout.head, layout.head.rule, layout.image_size
    heads = {}
    if isinstance(rule, SizeRatio):
        looser = SizeRatio(min(rule.anchor_t * 1.5, 1e30), rule.reach)
        heads[f"anchor_t {looser.anchor_t:g}"] = head.replace(rule=looser)
    if isinstance(rule, YoloRule) and not head.rescue:
        heads["rescue"] = head.replace(rescue=True)
    sizes = sizes[has_area(*sizes.T)]
    if isinstance(rule, SizeRatio | ShapeIoU) and len(sizes):
        heads["refit anchors"] = refit(sizes, head, list(head.anchor_counts))[0]

    layouts = {}
    step = min(max(head.strides), 64)  # training rounds its input up to whole cells
    for factor in () if isinstance(rule, CenterCell) else (0.5, 1.5, 2):  # v1's grid is fixed
        h, w = (round(math.ceil(side * factor / step) * step) for side in (height, width))
        if (h, w) != (height, width) and max(h, w) <= MAX_CELLS * min(head.strides):
            layouts[f"image size {h}" + (f"x{w}" if h != w else "")] = layout_at(head, (h, w))
    return layouts | {name: layout_at(other, (height, width)) for name, other in heads.items()}


def _what_if(
    dataset: Dataset, layout: Layout, targets: Array, sizes: Array, progress: Progress
) -> tuple[list[WhatIf], float]:
    """The outcome of each alternative, and the share of the labels that it was tried on."""
    step = 1 if isinstance(layout.head.rule, YoloRule) else 1 + len(targets) // WHAT_IF_LABELS
    parts = batches(targets)[::step]
    share = sum(rows.stop - rows.start for rows in parts) / len(targets) if step > 1 else 1.0
    outcomes = []
    for change, other in progress(list(_alternatives(layout, sizes).items()), "Trying changes"):
        (h, w), (height, width) = other.image_size, layout.image_size
        boxed = targets if h * width == w * height else dataset.targets((h, w))
        total = np.sum(list(each(partial(_counts, other), boxed, parts)), axis=0)
        unmatched, *positives = (round(count / share) for count in total.tolist())
        outcomes.append(WhatIf(change, unmatched, positives))
    return outcomes, share


def _counts(layout: Layout, targets: Array) -> list[int]:
    counts = run(targets, layout).counts
    return [counts.unmatched, *counts.positives]
