"""Assignment: the positives of one batch, held in a single buffer."""

from typing import Any, NamedTuple

import numpy as np

from assign_core.arrays import Array, as_boxes, like, split, to_numpy, to_tensor
from assign_core.errors import InvalidInput, needs
from assign_core.head import Head
from assign_core.layout import Layout
from assign_core.rules import YoloRule

INDEX_COLUMNS = ("b", "a", "gj", "gi", "tcls", "src")
SLOT_COLUMNS = INDEX_COLUMNS[:4]
BACKGROUND, IGNORED = -1, -2  # torchvision's, for as_matched_indices


class Level(NamedTuple):
    """The positives of one level. Indices are (M,) int64; boxes are float32, in grid units."""

    b: Array  # image
    a: Array  # anchor within the level
    gj: Array  # cell row
    gi: Array  # cell column
    tcls: Array  # class
    src: Array  # row of targets
    tbox: Array  # (M, 4): gx - gi, gy - gj, gw, gh
    anch: Array  # (M, 2): the anchor's width and height

    def __repr__(self) -> str:
        return f"Level({len(self.b)} positives)"


class Slots(NamedTuple):
    """Places in one level's predictions, which this tuple can index: (I,) int64 each."""

    b: Array
    a: Array
    gj: Array
    gi: Array


class Counts(NamedTuple):
    """The sizes of a result, known on the host wherever its buffer is."""

    positives: list[int]  # by level
    ignored: list[int]  # by level
    unmatched: int
    labels: int

    @property
    def words(self) -> int:
        return 9 * sum(self.positives) + 4 * sum(self.ignored) + self.unmatched + self.labels


class Regions(NamedTuple):
    """The parts of a result's buffer, in order. Within a column, level follows level."""

    indices: Array  # (6, M) int64: INDEX_COLUMNS
    tbox: Array  # (M, 4) float32
    anch: Array  # (M, 2) float32
    unmatched: Array  # int64
    images: Array  # (N,) int64: the image of every label
    ignored: Array  # (4, I) int64: SLOT_COLUMNS


def cut(buffer: Array, m: int, unmatched: int, labels: int) -> tuple[Array, ...]:
    """The words of each region, for `m` positives. Kernels call this too."""
    images = 9 * m + unmatched
    return (
        buffer[: 6 * m],
        buffer[6 * m : 8 * m],
        buffer[8 * m : 9 * m],
        buffer[9 * m : images],
        buffer[images : images + labels],
        buffer[images + labels :],
    )


def regions(buffer: Array, counts: Counts) -> Regions:
    """Views of a buffer of `counts.words` int64 words."""
    m = sum(counts.positives)
    indices, _, _, unmatched, images, ignored = cut(buffer, m, *counts[2:])
    slots = ignored.reshape(4, sum(counts.ignored))
    return Regions(indices.reshape(6, m), *as_boxes(buffer, 6 * m, m), unmatched, images, slots)


class Rows(NamedTuple):
    """A result whose parts are views of a larger buffer. It is enough to write a reply from."""

    counts: Counts
    regions: Regions


class Assignment:
    """Which slots must predict which labels: NumPy arrays or torch tensors, as the targets were.

    All arrays are writable views of one buffer, so a result pickles, pins and moves in one piece.
    """

    __slots__ = ("_levels", "buffer", "counts", "layout")

    def __init__(self, layout: Layout, counts: Counts, buffer: Array = None) -> None:
        """For backends, which then fill `regions`. Without a buffer, allocates one."""
        self.layout = layout
        self.counts = counts
        self.buffer: Array = np.empty(counts.words, np.int64) if buffer is None else buffer
        self._levels: tuple[Level, ...] | None = None

    @property
    def head(self) -> Head:
        return self.layout.head

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        return self.layout.shapes

    @property
    def image_size(self) -> tuple[int, int]:
        return self.layout.image_size

    @property
    def batch_size(self) -> int:
        """As given to `assign`; else the highest image that has a label, plus one."""
        if self.layout.batch_size is not None:
            return self.layout.batch_size
        return int(self.regions.images.max()) + 1 if self.counts.labels else 0

    @property
    def regions(self) -> Regions:
        return regions(self.buffer, self.counts)

    @property
    def levels(self) -> tuple[Level, ...]:
        if self._levels is None:
            indices, tbox, anch, *_ = self.regions
            columns = (split(column, self.counts.positives) for column in (*indices, tbox, anch))
            self._levels = tuple(map(Level, *columns))
        return self._levels

    @property
    def unmatched(self) -> Array:
        """The rows of targets that got no positive on any level, ascending."""
        return self.regions.unmatched

    @property
    def ignored(self) -> tuple[Slots, ...]:
        """For each level, the slots that are neither positive nor background."""
        columns = (split(column, self.counts.ignored) for column in self.regions.ignored)
        return tuple(map(Slots, *columns))

    def as_yolov5(self) -> tuple[list[Array], list[Array], list[tuple[Array, ...]], list[Array]]:
        """(tcls, tbox, indices, anch), exactly as YOLOv5's `build_targets` returns them."""
        # Making views is most of a small call, so this skips `regions` and makes as few as it can.
        buffer, sizes = self.buffer, self.counts.positives
        m, n = sum(sizes), len(sizes)
        parts = tuple(split(buffer, [*sizes * 5, buffer.shape[0] - 5 * m]))
        tbox, anch = as_boxes(buffer, 6 * m, m)
        indices = [parts[level : 4 * n : n] for level in range(n)]
        return [*parts[4 * n : -1]], [*split(tbox, sizes)], indices, [*split(anch, sizes)]

    def masks(self, batch_size: int | None = None) -> tuple[list[Array], list[Array]]:
        """The object masks and the no-object masks: for each level, (B, A, H, W) bool.

        An ignored slot is in neither. Pass `batch_size` here or to `assign` if the last images
        may have no labels.
        """
        images = self._images(batch_size)
        objects, backgrounds = [], []
        for level, ignored, anchors, grid in zip(
            self.levels, self.ignored, self.head.anchor_counts, self.shapes, strict=True
        ):
            positive = self._full((images, anchors, *grid), False)
            positive[level[:4]] = True
            background = ~positive
            background[tuple(ignored)] = False
            objects.append(positive)
            backgrounds.append(background)
        return objects, backgrounds

    def as_matched_indices(self, batch_size: int | None = None) -> Array:
        """torchvision's dense form, (B, all anchors) int64, by level, row, column, then anchor.

        Each is the label's index within its image, -1 for background or -2 for ignored.
        `batch_size` is as for `masks`.
        """
        if isinstance(self.head.rule, YoloRule) and self.head.collisions == "keep":
            raise InvalidInput(
                "as_matched_indices has room for one label a slot; set the head's collisions to "
                "'first', 'last' or 'best_fit'"
            )
        images = to_numpy(self.regions.images)
        order = images.argsort(kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - images[order].searchsorted(images[order])
        ranks = like(ranks, self.buffer)

        grids = list(zip(self.shapes, self.head.anchor_counts, strict=True))
        total, start = sum(h * w * anchors for (h, w), anchors in grids), 0
        matches = self._full((self._images(batch_size), total), BACKGROUND)
        for level, ignored, ((h, w), anchors) in zip(self.levels, self.ignored, grids, strict=True):
            for (b, a, gj, gi), value in (level[:4], ranks[level.src]), (ignored, IGNORED):
                matches[b, start + (gj * w + gi) * anchors + a] = value
            start += h * w * anchors
        return matches

    def _images(self, batch_size: int | None) -> int:
        """B of a dense form."""
        if batch_size is None:
            return self.batch_size
        if self.counts.labels and int(self.regions.images.max()) >= batch_size:
            raise InvalidInput(f"batch_size is {batch_size}, but there are labels on later images")
        return batch_size

    def _full(self, shape: tuple[int, ...], value: int) -> Array:
        """An int64 or bool array, as `value` is, of the buffer's kind and on its device."""
        if isinstance(self.buffer, np.ndarray):
            return np.full(shape, value, bool if isinstance(value, bool) else np.int64)
        return self.buffer.new_full(shape, value, dtype=type(value))

    def to(self, device: Any, non_blocking: bool = False) -> "Assignment":
        """As torch tensors on `device`, in one copy."""
        with needs("Assignment.to", "torch"):
            import torch  # noqa: F401
        moved = to_tensor(self.buffer).to(device=device, non_blocking=non_blocking)
        return Assignment(self.layout, self.counts, moved)

    def pin_memory(self) -> "Assignment":
        """In page-locked memory. A DataLoader with `pin_memory=True` calls this."""
        return Assignment(self.layout, self.counts, self.to("cpu").buffer.pin_memory())

    def numpy(self) -> "Assignment":
        return Assignment(self.layout, self.counts, to_numpy(self.buffer))

    def like(self, targets: object) -> "Assignment":
        """As tensors on the device of `targets` if that is a tensor, else as NumPy arrays."""
        buffer = like(self.buffer, targets)
        return self if buffer is self.buffer else Assignment(self.layout, self.counts, buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Assignment, (self.layout, self.counts, self.buffer)

    def __repr__(self) -> str:
        counts = self.counts
        return (
            f"Assignment(labels={counts.labels}, positives={counts.positives}, "
            f"unmatched={counts.unmatched}, shapes={self.shapes})"
        )
