"""Drop-ins for `build_targets` in YOLOv5's detection and segmentation losses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from assign_core import engine
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.regression import beside
from assign_core.training.source import Assign, Source, on_device_of, unpack


class BuildTargets:
    """`compute_loss.build_targets = BuildTargets(Head.from_model(model))`, after AutoAnchor.

    YOLOv5's loss hands its second argument straight to `build_targets`, so that can now be:

    targets: assigned here, on the grids of this call's predictions.
    (targets, result): the loader's result; if it is stale, the targets, with one warning.
    result: the loader's result; if it is stale, InvalidInput.
    """

    def __init__(self, head: Head, *, assign: Assign = engine.assign) -> None:
        self._source = Source(head, assign)

    def __call__(self, predictions: Sequence[Tensor], targets: Any) -> tuple[list[Any], ...]:
        """(tcls, tbox, indices, anch), on the predictions' device."""
        return on_device_of(predictions, self._source(predictions, targets)).as_yolov5()


class BuildSegmentTargets:
    """`BuildTargets` for the segmentation loss. It takes targets, or (targets, result).

    overlap: the loss's own `overlap`: whether an image's masks are numbers in one picture.
    """

    def __init__(self, head: Head, *, overlap: bool, assign: Assign = engine.assign) -> None:
        self._source, self._overlap = Source(head, assign), overlap

    def __call__(self, predictions: Sequence[Tensor], targets: Any) -> tuple[list[Any], ...]:
        """(tcls, tbox, indices, anch, each positive's mask, its normalized box)."""
        labels, _ = unpack(targets)
        if labels is None:
            raise InvalidInput("segmentation needs the labels too; pass (targets, result)")
        result = on_device_of(predictions, self._source(predictions, targets))
        _, _, _, _, _, src = result.regions.indices
        sizes = result.counts.positives
        labels = torch.as_tensor(labels, dtype=torch.float32).detach().reshape(-1, 6)
        boxes = beside(labels, src)[:, 2:].index_select(0, src).split_with_sizes(sizes)
        # The loss expects boxes that have been to grid units and back, rounding and all.
        grids = torch.tensor([(w, h, w, h) for h, w in result.shapes], dtype=torch.float32)
        xywhn = [box * grid / grid for box, grid in zip(boxes, beside(grids, src), strict=True)]
        masks = _numbers_in_image(result.regions.images)[src] if self._overlap else src
        return *result.as_yolov5(), list(masks.split_with_sizes(sizes)), xywhn


def _numbers_in_image(images: Tensor) -> Tensor:
    """(N,): 1, 2, ... for each image's labels. As in YOLOv5, they must come image by image."""
    ordered = images.sort().values
    rows = torch.arange(len(images), device=images.device)
    return rows - torch.searchsorted(ordered, ordered) + 1
