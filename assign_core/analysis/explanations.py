"""explain: each step from a label to its rows, with its numbers."""

from typing import Any, NamedTuple

import numpy as np

from assign_core.analysis.batches import ImageSize, claims, layout_at, level_names, run
from assign_core.analysis.causes import causes, steps_of
from assign_core.analysis.steps import AnchorStep, CellStep, Miss, plain
from assign_core.arrays import Array
from assign_core.errors import InvalidInput
from assign_core.formats.dataset import Dataset
from assign_core.head import Head
from assign_core.result import Assignment, Level


class Row(NamedTuple):
    a: int
    gj: int
    gi: int
    tbox: list[float]  # gx - gi, gy - gj, gw, gh
    anch: list[float]


class Lost(NamedTuple):
    """A slot that the label claims and another label holds."""

    a: int
    gj: int
    gi: int
    to_line: int | None  # None if the slot ends up with no label


class LevelSteps(NamedTuple):
    name: str
    box: list[float]  # gx, gy, gw, gh, in grid units
    anchors: list[AnchorStep]
    cells: list[CellStep]
    rows: list[Row]
    lost: list[Lost]


class LabelSteps(NamedTuple):
    line: int
    cls: int
    name: str
    pixels: list[float]  # cx, cy, w, h in the letterboxed input
    levels: list[LevelSteps]
    unmatched: Miss | None


class Explanation(NamedTuple):
    image: str
    file: str
    image_size: tuple[int, int]
    strides: list[float]
    shapes: tuple[tuple[int, int], ...]
    labels: list[LabelSteps]
    pairs: list[int]  # by level: the (label, anchor) pairs that fit
    positives: list[int]  # by level

    def as_json(self) -> dict[str, Any]:
        return dict(plain(self))


def explain(
    dataset: Dataset,
    head: Head,
    image_size: ImageSize = 640,
    *,
    image: str | None = None,
    line: int | None = None,
) -> Explanation:
    """Explain the labels of one image, or the one on `line` of its file.

    `image` is a name, and may be left out where the data set or `line` leaves only one.
    """
    dataset = dataset.only(_choose(dataset, image, line))
    layout = layout_at(head, image_size)
    targets = dataset.targets(layout.image_size)
    result, claimed = run(targets, layout), claims(targets, layout)
    misses = dict(zip(result.unmatched, causes(layout, targets[result.unmatched]), strict=True))

    wanted = np.arange(len(targets)) if line is None else np.flatnonzero(dataset.lines == line)
    if line is not None and not len(wanted):
        reasons = [str(problem) for problem in dataset.problems if problem.line == line]
        raise InvalidInput((reasons or [f"{dataset.files[0]} has no label on line {line}"])[0])
    holders = [
        dict(zip(_slots(level), dataset.lines[level.src].tolist(), strict=True))
        for level in result.levels
    ]
    labels = []
    for i in wanted.tolist():
        levels = _levels(targets[i], i, result, claimed, holders)
        cls, pixels = int(targets[i, 1]), targets[i, 2:] * np.tile(layout.image_size[::-1], 2)
        name = dataset.class_name(cls)
        labels.append(
            LabelSteps(int(dataset.lines[i]), cls, name, pixels.tolist(), levels, misses.get(i))
        )
    by_level = [[label.levels[k] for label in labels] for k in range(len(layout.shapes))]
    return Explanation(
        dataset.images[0],
        dataset.files[0],
        layout.image_size,
        list(head.strides),
        layout.shapes,
        labels,
        [sum(anchor.fits for steps in level for anchor in steps.anchors) for level in by_level],
        [sum(len(steps.rows) for steps in level) for level in by_level],
    )


def _choose(dataset: Dataset, image: str | None, line: int | None) -> int:
    if image is not None:
        return dataset.find(image)
    if len(dataset.images) == 1:
        return 0
    if len(with_line := np.unique(dataset.labels[dataset.lines == line, 0])) == 1:
        return int(with_line[0])
    raise InvalidInput(
        f"there are {len(dataset.images):,} images; choose one, such as "
        f"--image {dataset.images[0]!r}"
    )


def _of(level: Level, label: int) -> Level:
    own = level.src == label
    return Level(*(column[own] for column in level))


def _slots(level: Level) -> list[tuple[int, int, int]]:
    return list(zip(level.a.tolist(), level.gj.tolist(), level.gi.tolist(), strict=True))


def _levels(
    label: Array, i: int, result: Assignment, alone: Assignment, holders: list[dict[Any, int]]
) -> list[LevelSteps]:
    """For `label`, row `i` of the targets. `holders` has the line that holds each slot."""
    layout, steps = result.layout, steps_of(result.layout)
    claimed = [_of(level, i) for level in alone.levels]
    anchors = steps.anchor_steps(layout, label, claimed)
    levels = []
    for k, name in enumerate(level_names(layout.head)):
        final = _of(result.levels[k], i)
        won = _slots(final)
        boxes = zip(won, final.tbox.tolist(), final.anch.tolist(), strict=True)
        lost = sorted(set(_slots(claimed[k])) - set(won))
        levels.append(
            LevelSteps(
                name,
                (label[2:] * np.tile(np.array(layout.shapes[k][::-1], np.float32), 2)).tolist(),
                anchors[k],
                steps.cell_steps(layout, label, k, claimed[k]),
                [Row(*slot, tbox, anch) for slot, tbox, anch in boxes],
                [Lost(*slot, holders[k].get(slot)) for slot in lost],
            )
        )
    return levels
