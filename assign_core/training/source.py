"""Where a loss gets its result: from the loader if that one fits, else by assigning now.

A loader works ahead of the model. AutoAnchor may change the anchors after its workers have
started, and multi-scale training resizes a batch after it was assigned.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from torch import Tensor

from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.layout import CACHED_LAYOUTS, Layout, layout_for
from assign_core.result import Assignment

Assign: TypeAlias = Callable[..., Assignment]
"""`assign_core.assign`, a client's `assign`, or anything with their arguments."""

_PAIRS = (tuple, list)  # a DataLoader may turn one into the other

# Not `warnings`: importing YOLOv5 switches off every UserWarning.
log = logging.getLogger(__name__)


def checked_head(head: Head) -> Head:
    if not isinstance(head, Head):
        raise InvalidInput(
            f"head is a {type(head).__name__}; it must be a Head, as from Head.from_model(model)"
        )
    return head


def unpack(given: Any) -> tuple[Any, Assignment | None]:
    """(targets, result) from either alone, or from the pair."""
    if isinstance(given, Assignment):
        return None, given
    if isinstance(given, _PAIRS) and len(given) == 2 and isinstance(given[1], Assignment):
        return given[0], given[1]
    return given, None


class Source:
    """Gives the result that is right for one head and each call's predictions."""

    def __init__(self, head: Head, assign: Assign) -> None:
        self.head, self.assign = checked_head(head), assign
        self._warned = False

    def __call__(self, predictions: Sequence[Any], given: Any) -> Assignment:
        targets, result = unpack(given)
        if result is None:
            return self.assign(targets, predictions, self.head)
        wanted = layout_for(self.head, predictions)
        if (cause := staleness(result, targets, wanted)) is None:
            return result
        if targets is None:
            raise InvalidInput(
                f"the result was made for {cause}; pass the pair (targets, result), and such a "
                "batch is assigned again"
            )
        if not self._warned:
            self._warned = True
            log.warning(
                "labelassign: the loader's result was made for %s. Such batches are assigned "
                "again in the training process, so the loss is right but the loader's work is "
                "wasted. This is said once.",
                cause,
            )
        # Grids give the image's size only to within a cell; the loader's may still hold.
        resized = result.shapes != wanted.shapes or result.head.strides != self.head.strides
        size = None if resized else result.image_size
        return self.assign(targets, predictions, self.head, image_size=size)


def on_device_of(predictions: Sequence[Any], result: Assignment) -> Assignment:
    first = predictions[0]
    if not isinstance(first, Tensor):  # bare shapes name no device
        return result
    if isinstance(result.buffer, Tensor) and result.buffer.device == first.device:
        return result
    # A copy to the host must finish before the host reads it.
    return result.to(first.device, non_blocking=first.is_cuda)


def staleness(result: Assignment, targets: Any, wanted: Layout) -> str | None:
    """What `result` was made for, if that is not `wanted` and `targets`."""
    if cause := _difference(result.layout, wanted):
        return cause
    if targets is not None and len(targets) != result.counts.labels:
        return f"{result.counts.labels} labels, but targets has {len(targets)}"
    classes = wanted.head.num_classes
    if classes and (result.head.num_classes or math.inf) > classes:  # so not yet checked
        _, _, _, _, tcls, _ = result.regions.indices
        if len(tcls) and (highest := int(tcls.max())) >= classes:
            return f"labels of class {highest}, but num_classes is {classes}"
    if wanted.batch_size is not None:
        images, exact = result.batch_size, result.layout.batch_size is not None
        if images > wanted.batch_size or (exact and images < wanted.batch_size):
            return f"{images} images, but the predictions are for {wanted.batch_size}"
    return None


@lru_cache(CACHED_LAYOUTS)
def _difference(made: Layout, wanted: Layout) -> str | None:
    for field in dataclasses.fields(Head):
        old, new = getattr(made.head, field.name), getattr(wanted.head, field.name)
        if old == new or field.name == "num_classes":  # that one changes no row
            continue
        if field.name == "anchors":
            return "other anchors than the loss has (did AutoAnchor run after the loader was made?)"
        return f"a head with {field.name}={old!r}, but the loss has {new!r}"
    if made.shapes != wanted.shapes:
        return (
            f"the grids {made.shapes}, but the predictions have {wanted.shapes} "
            "(was the batch resized after loading?)"
        )
    return None
