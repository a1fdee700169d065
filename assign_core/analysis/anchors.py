"""fit_anchors: the anchors that suit a data set, by the head's own rule."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from assign_core.analysis.batches import ImageSize, layout_at
from assign_core.analysis.search import search
from assign_core.arrays import Array
from assign_core.checks import MAX_ANCHORS, count, has_area
from assign_core.errors import InvalidInput
from assign_core.formats import model_yaml
from assign_core.formats.dataset import Dataset, counted
from assign_core.head import Head, Sizes
from assign_core.rules import ShapeIoU, SizeRatio

# What a label that fits at all is worth, on top of how well it fits. Fitness alone gives up
# outliers for gains in the fourth decimal.
RECALL_BONUS = np.float32(0.5)
SPARE_STEP = 1.25  # between the scaled copies that stand in for anchors the data does not need


class Figures(NamedTuple):
    """How well anchors suit the labels that have an area."""

    fitness: float  # the mean of each label's best 1 / ratio, or IoU; 0 where it gets no anchor
    lost: int  # labels that get no anchor
    recall: float  # the share that get one: YOLOv5's best possible recall


@dataclass(frozen=True)
class Fit:
    head: Head  # the given head, with the new anchors
    before: Figures | None  # None if the model had no sizes yet
    after: Figures
    supported: int  # how many different anchors the data calls for, at most as many as wanted
    notes: list[str]

    @property
    def anchors(self) -> list[list[list[float]]]:
        """For each level, [w, h] pairs in input pixels, smallest first."""
        levels = self.head.anchors or ()
        return [[[round(side, 2) for side in size] for size in level] for level in levels]

    def as_yaml(self) -> str:
        """For a YOLOv5 or YOLOv7 model yaml."""
        levels = zip(self.anchors, self.head.strides, strict=True)
        return "\n".join(["anchors:", *(f"  - [{_listed(a)}]  # stride {s:g}" for a, s in levels)])

    def as_cfg(self) -> str:
        """For each [yolo] section of a darknet cfg, and for YOLOv2's [region] section."""
        table = list(chain(*self.anchors))
        sections = [
            f"# [yolo] at stride {stride:g}\nmask = {','.join(map(str, mask))}\n"
            f"anchors = {_listed(table)}\nnum = {len(table)}"
            for stride, mask in zip(self.head.strides, self.head.as_table()[1], strict=True)
        ]
        if len(sections) == 1:
            cells = (np.array(table) / self.head.strides[0]).tolist()
            sections.append(
                f"# or [region], which counts in cells\nanchors = {_listed(cells)}\n"
                f"num = {len(table)}"
            )
        return "\n\n".join(sections)

    def as_json(self) -> dict[str, Any]:
        return {
            "anchors": self.anchors,
            "strides": self.head.strides,
            "before": self.before and self.before._asdict(),
            "after": self.after._asdict(),
            "supported": self.supported,
        }


def _listed(sizes: Sizes) -> str:
    return ", ".join(f"{w:g},{h:g}" for w, h in sizes)


def head_to_fit(path: str, hyp: str | None = None, strides: Any = None) -> Head:
    """As `Head.from_file`, but a model or hyp yaml may ask for fitted anchors: `anchors: 3`."""
    if path.lower().endswith((".yaml", ".yml")):
        return model_yaml.read(path, hyp, strides, to_fit=True)
    return Head.from_file(path, hyp, strides)


def fit_anchors(
    dataset: Dataset, head: Head, image_size: ImageSize = 640, *, per_level: int | None = None
) -> Fit:
    """As many anchors as the head has, or `per_level` on each level. Always the same answer."""
    rule = _shape_rule(head)
    height, width = size = layout_at(head, image_size).image_size
    sizes = dataset.targets(size)[:, 4:] * np.array([width, height], np.float32)
    sizes = sizes[has_area(*sizes.T)]
    if not len(sizes):
        raise InvalidInput("there is no label with an area to fit anchors to")
    counts = list(head.anchor_counts)
    if per_level is not None:
        counts = [count("per_level", per_level, MAX_ANCHORS)] * len(counts)
    fitted, supported = refit(sizes, head, counts)
    unsized = set(head.as_table()[0]) == {model_yaml.UNSIZED}
    before, after = None if unsized else _figures(sizes, head, rule), _figures(sizes, fitted, rule)

    notes = []
    if supported < sum(counts):
        notes.append(
            f"The data supports only {counted(supported, 'anchor')}, fewer than the "
            f"{sum(counts)} wanted; the others are scaled copies."
        )
    if before and after.fitness <= before.fitness and after.lost >= before.lost:
        notes.append("The model's own anchors fit at least as well.")
    return Fit(fitted, before, after, supported, notes)


def _shape_rule(head: Head) -> SizeRatio | ShapeIoU:
    if not isinstance(head.rule, SizeRatio | ShapeIoU):
        raise InvalidInput(
            f"anchors cannot be fitted under the rule {type(head.rule).__name__}, which does not "
            "choose among anchors by shape alone; use a model from YOLOv2 to YOLOv7"
        )
    return head.rule


def refit(sizes: Array, head: Head, counts: list[int]) -> tuple[Head, int]:
    """The head with anchors for (N, 2) sizes in pixels, and how many of them the data supports."""
    rule = _shape_rule(head)

    def score(anchors: Array, points: Array) -> Array:
        fits, quality = _quality(rule, anchors, points)
        return (quality + RECALL_BONUS) * fits if isinstance(rule, SizeRatio) else quality

    found = search(sizes, sum(counts), score)
    # Spare anchors go to ever smaller and larger copies, which suit scale augmentation.
    copies = [SPARE_STEP ** ((i + 1) // 2 * (-1) ** i) for i in range(sum(counts))]
    anchors = np.concatenate([found.astype(np.float64) * c for c in copies])[: sum(counts)]
    anchors = anchors.clip(0.1, 1e6)
    anchors = np.where(anchors < 50, anchors.round(1), anchors.round())
    anchors = anchors[np.argsort(anchors.prod(axis=1), kind="stable")]

    finest_first = np.argsort(head.strides, kind="stable")
    parts = np.split(anchors, np.cumsum(np.take(counts, finest_first))[:-1])
    levels = [parts[rank] for rank in np.argsort(finest_first)]
    return head.replace(anchors=levels, table=None, masks=None), len(found)


def _quality(rule: SizeRatio | ShapeIoU, anchors: Array, sizes: Array) -> tuple[Array, Array]:
    """(K, P) each: whether the anchor passes the threshold, and how alike the two are, up to 1."""
    limit = np.float32(rule.threshold)
    with np.errstate(all="ignore"):
        fits, cost = rule.match(np, sizes[0], sizes[1], anchors[:, :1], anchors[:, 1:], limit)
    return fits, np.reciprocal(cost) if isinstance(rule, SizeRatio) else -cost


def _figures(sizes: Array, head: Head, rule: SizeRatio | ShapeIoU) -> Figures:
    table, masks = head.as_table()
    owned = np.isin(np.arange(len(table)), list(chain(*masks)))[:, None]
    total, kept = 0.0, 0
    for part in np.array_split(sizes, 1 + len(sizes) // 8192):
        fits, quality = _quality(rule, np.array(table, np.float32), part.T.copy())
        if rule.takes_best:
            fits[quality.argmax(axis=0), np.arange(len(part))] = True
        fits &= owned
        total += float((quality * fits).max(axis=0).sum())
        kept += int(fits.any(axis=0).sum())
    return Figures(total / len(sizes), len(sizes) - kept, kept / len(sizes))
