"""AssignCollate: assignment in a DataLoader's workers."""

from collections.abc import Callable, Sequence
from typing import Any

from assign_core import engine
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.training.source import Assign, checked_head

MAX_CHANNELS = 4  # of an ordinary picture: RGBA


class AssignCollate:
    """Wrap a collate function that returns (images, targets, ...), and append the result.

    images: (B, C, H, W), or B images (C, H, W) of one size. The grids follow each batch's size.
    targets: (N, 6), as for `assign`.
    """

    def __init__(
        self, collate_fn: Callable[[Any], Any], head: Head, *, assign: Assign = engine.assign
    ) -> None:
        self.collate_fn, self.head, self.assign = collate_fn, checked_head(head), assign
        if assign is engine.assign:
            # Load the kernel now, so that forked workers inherit it. Otherwise each of them
            # would import Numba again, in every epoch.
            assign([], [(1, 1)] * len(head.strides), head)

    def __call__(self, samples: Any) -> tuple[Any, ...]:
        batch = self.collate_fn(samples)
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise InvalidInput(
                f"collate_fn returned {batch!r:.60}; it must return (images, targets, ...)"
            )
        images, targets = batch[:2]
        size = _image_size(images)
        result = self.assign(
            targets, self.head.grids(size), self.head, batch_size=len(images), image_size=size
        )
        return (*batch, result)


def _image_size(images: Any) -> tuple[int, int]:
    shape: Sequence[int] = getattr(images, "shape", ())
    if isinstance(images, tuple | list):
        shapes = {tuple(getattr(image, "shape", ())) for image in images}
        if len(shapes) > 1:
            raise InvalidInput(
                f"the batch's images have the shapes {sorted(shapes)}; pad or resize them to one "
                "size, since that decides the grids"
            )
        shape = (len(images), *min(shapes, default=()))
    channels_last = len(shape) == 4 and shape[3] <= MAX_CHANNELS < shape[1]
    if len(shape) != 4 or channels_last:
        raise InvalidInput(
            f"collate_fn's first item has shape {tuple(shape)}; it must be the images, "
            f"(B, C, H, W){'; are the channels last?' if channels_last else ''}"
        )
    return shape[2], shape[3]
