"""A data set through `assign`, some whole images at a time, so that memory stays flat."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import MAX_INDEX, count
from assign_core.engine import assign
from assign_core.formats.dataset import Dataset, Progress, silent
from assign_core.head import Head
from assign_core.layout import Layout, layout_for
from assign_core.result import INDEX_COLUMNS, Assignment, Counts, Level, Slots
from assign_core.rules import YoloRule

T = TypeVar("T")

ImageSize: TypeAlias = int | tuple[int, int]
"""The side of a square input, or (height, width), in pixels."""

CACHE_FRIENDLY = 2_048  # labels a batch
LARGE = 50_000  # where rows are kept, since the YOLO rules order them batch by batch
THREADS = min(os.cpu_count() or 1, 4)  # kernels and sorts release the GIL; the rest does not


def layout_at(head: Head, image_size: ImageSize) -> Layout:
    """The head on an input. The class count is the data set's business, so it is dropped."""
    sides = image_size if isinstance(image_size, tuple | list) else (image_size, image_size)
    size = tuple(count("a side of the image size", side, MAX_INDEX) for side in sides)
    return layout_for(head.replace(num_classes=None), head.grids(size), size)


def level_names(head: Head) -> list[str]:
    """P3 for stride 8, as in the papers."""
    powers = [math.log2(stride) for stride in head.strides]
    if all(power.is_integer() for power in powers) and len(set(powers)) == len(powers):
        return [f"P{power:.0f}" for power in powers]
    return [f"L{level}" for level in range(len(powers))]


def batches(targets: Array, labels: int = CACHE_FRIENDLY) -> list[slice]:
    """Runs of whole images, of about this many labels each. There is always one."""
    images = np.ascontiguousarray(targets[:, 0])
    starts = sorted({0, *np.searchsorted(images, images[::labels]).tolist()})
    return [slice(*bounds) for bounds in pairwise([*starts, len(targets)])]


def each(work: Callable[[Array], T], targets: Array, parts: list[slice]) -> Iterator[T]:
    """`work` on each part of the targets, in order."""
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(work, (targets[rows] for rows in parts))


def run(targets: Array, layout: Layout, call: Callable[..., Assignment] = assign) -> Assignment:
    return call(targets, layout.shapes, layout.head, image_size=layout.image_size)


def claims(targets: Array, layout: Layout) -> Assignment:
    """What each label would get with no other in its image: `b` is then the label's row."""
    alone = targets.copy()
    alone[:, 0] = np.arange(len(alone))
    return run(alone, layout)


@dataclass(frozen=True, eq=False)
class Rows:
    """The positives of a whole data set: `b` indexes its images, and `src` its labels."""

    dataset: Dataset
    layout: Layout
    targets: Array  # (N, 6) float32: the letterboxed labels
    levels: list[Level]
    ignored: list[Slots]
    unmatched: Array  # rows of targets

    def as_arrays(self) -> dict[str, Array]:
        """For `np.savez`. A level's columns end in its index, as in `gi_0`."""
        arrays = {
            "targets": self.targets,
            "images": np.array(self.dataset.images),
            "files": np.array(self.dataset.files),
            "lines": self.dataset.lines,
            "image_size": np.array(self.layout.image_size),
            "shapes": np.array(self.layout.shapes),
            "unmatched": self.unmatched,
        }
        for i, (level, ignored) in enumerate(zip(self.levels, self.ignored, strict=True)):
            arrays |= {f"{name}_{i}": column for name, column in level._asdict().items()}
            arrays[f"ignored_{i}"] = np.column_stack(ignored)
        return arrays

    def as_json(self) -> dict[str, Any]:
        """Columns stay NumPy arrays: as lists, they would take many times the memory."""
        return {
            "images": self.dataset.images,
            "files": self.dataset.files,
            "targets": self.targets,
            "lines": self.dataset.lines,
            "image_size": self.layout.image_size,
            "shapes": self.layout.shapes,
            "positives": [len(level.b) for level in self.levels],
            "unmatched": self.unmatched,
            "levels": [
                level._asdict() | {"ignored": np.column_stack(ignored)}
                for level, ignored in zip(self.levels, self.ignored, strict=True)
            ],
        }


def assign_dataset(
    dataset: Dataset,
    head: Head,
    image_size: ImageSize = 640,
    *,
    call: Callable[..., Assignment] = assign,
    progress: Progress = silent,
) -> Rows:
    """Every row of a data set. `call` may be a client's `assign`."""
    layout = layout_at(head, image_size)
    targets = dataset.targets(layout.image_size)
    # The other rules list rows image by image anyway, and claim hundreds of slots a label.
    size = LARGE if isinstance(head.rule, YoloRule) else CACHE_FRIENDLY
    results, unmatched = [], []
    for rows in progress(batches(targets, size), "Assigning"):
        results.append(run(targets[rows], layout, call))
        results[-1].regions.indices[INDEX_COLUMNS.index("src")] += rows.start
        unmatched.append(results[-1].unmatched + rows.start)
    return Rows(dataset, layout, targets, *_joined(results), np.concatenate(unmatched))


def _joined(results: list[Assignment]) -> tuple[list[Level], list[Slots]]:
    """Empties the list as it copies, so that the rows are never in memory twice."""
    positives, ignored = np.sum([result.counts[:2] for result in results], axis=0).tolist()
    whole = Assignment(results[0].layout, Counts(positives, ignored, 0, 0))
    tables: list[Any] = [*whole.levels, *whole.ignored]
    ends = [*positives, *ignored]
    while results:
        result = results.pop()
        for k, part in enumerate(result.levels + result.ignored):
            start = ends[k] - len(part.b)
            for column, values in zip(tables[k], part, strict=True):
                column[start : ends[k]] = values
            ends[k] = start
    return list(whole.levels), list(whole.ignored)
