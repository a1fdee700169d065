"""Layout: a head on the grids of one input size, checked once and then remembered."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from assign_core.arrays import Array
from assign_core.checks import MAX_CELLS, MAX_INDEX, count
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.rules import ModernRule

CACHED_LAYOUTS = 256  # multi-scale training uses a few dozen


@dataclass(frozen=True, eq=False)
class Layout:
    """Build it with `layout_for`. It hashes by identity, so it is a cheap key for caches."""

    head: Head
    shapes: tuple[tuple[int, int], ...]  # (height, width) in cells
    image_size: tuple[int, int]  # (height, width) in pixels
    batch_size: int | None

    @property
    def spacings(self) -> Array:
        """(L, 2) float32: the pixels from one cell's anchors to the next one's, in x and y."""
        head, rule = self.head, self.head.rule
        if isinstance(rule, ModernRule) and (head.spacing or rule.usual_spacing) == "image":
            return (np.array(self.image_size) // self.shapes)[:, ::-1].astype(np.float32)
        return np.array([(stride, stride) for stride in head.strides], np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return _checked, (self.head, self.shapes, self.image_size, self.batch_size)


def layout_for(head: Head, shapes: Any, image_size: Any = None, batch_size: Any = None) -> Layout:
    """The layout that the arguments of `assign` describe."""
    if not isinstance(head, Head):
        raise InvalidInput(f"head is {head!r:.80}; it must be a Head, as from Head.preset(name)")
    try:
        key = tuple([s if type(s) is tuple else _as_shape(s) for s in shapes])
        size = None if image_size is None else _as_shape(image_size)
        return _checked(head, key, size, batch_size)
    except TypeError:
        raise InvalidInput(
            "shapes must hold a (height, width) or a prediction tensor for each level, "
            "image_size must be (height, width), and batch_size a whole number"
        ) from None


def _as_shape(value: Any) -> tuple[Any, ...]:
    shape: tuple[int, ...] | None = getattr(value, "shape", None)
    if shape is None:
        return tuple(value)
    return shape if len(shape) > 1 else tuple(value.tolist())


@lru_cache(CACHED_LAYOUTS)
def _checked(head: Head, shapes: Any, image_size: Any, batch_size: Any) -> Layout:
    if len(shapes) != len(head.strides):
        raise InvalidInput(f"shapes has {len(shapes)} levels, but the head has {len(head.strides)}")
    grids = tuple(_grid(head, level, shape) for level, shape in enumerate(shapes))
    _check_order(head, grids)

    batch_sizes = {shape[0] for shape in shapes if len(shape) == 5}
    if batch_size is not None:
        batch_sizes.add(batch_size)
    batch_sizes = {count("batch_size", size, MAX_INDEX + 1) for size in batch_sizes}
    if len(batch_sizes) > 1:
        raise InvalidInput(f"shapes and batch_size disagree on the batch: {sorted(batch_sizes)}")

    if image_size is None:
        image_size = [max(1, round(cells * head.strides[0])) for cells in grids[0]]
    if len(image_size) != 2:
        raise InvalidInput(f"image_size is {image_size}; it must be (height, width)")
    height, width = (count("a side of image_size", side, MAX_INDEX) for side in image_size)
    if _spans(head, grids, (width, height)) and not _spans(head, grids, (height, width)):
        raise InvalidInput(
            f"image_size is {height, width}, but the first grid is {grids[0]}; both must be "
            "(height, width)"
        )
    layout = Layout(head, grids, (height, width), min(batch_sizes, default=None))
    if not layout.spacings.all():
        raise InvalidInput(
            f"the grids {grids} have more cells than image_size {layout.image_size} has pixels"
        )
    return layout


def _grid(head: Head, level: int, shape: tuple[Any, ...]) -> tuple[int, int]:
    if len(shape) == 5:
        anchors = head.anchor_counts[level]
        if head.anchors is not None and shape[1] != anchors:
            raise InvalidInput(
                f"shapes[{level}] is {tuple(shape)}, but the head has {anchors} anchors there; "
                "predictions must be (B, A, H, W, C)"
            )
        shape = shape[2:4]
    if len(shape) != 2:
        raise InvalidInput(
            f"shapes[{level}] is {tuple(shape)}; it must be (height, width) or (B, A, H, W, C)"
        )
    height, width = (count(f"a side of the grid shapes[{level}]", s, MAX_CELLS) for s in shape)
    return height, width


def _spans(head: Head, grids: tuple[tuple[int, int], ...], size: tuple[int, int]) -> bool:
    """Whether the first grid covers an image of this size, to within a cell."""
    return bool((abs(np.divide(size, head.strides[0]) - grids[0]) <= 1).all())


def _check_order(head: Head, grids: tuple[tuple[int, int], ...]) -> None:
    for (fine, a), (coarse, b) in permutations(zip(head.strides, grids, strict=True), 2):
        if fine < coarse and (a[0] < b[0] or a[1] < b[1]):
            raise InvalidInput(
                f"the grid {a} at stride {fine} is smaller than {b} at stride {coarse}; "
                "are the shapes in the order of the strides?"
            )
