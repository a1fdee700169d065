"""The input rules of Task-Aligned assignment."""

from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from assign_core.checks import MAX_INDEX, is_index
from assign_core.errors import InvalidInput

SHAPES = {
    "pd_scores": ("B", "A", "num_classes"),
    "pd_bboxes": ("B", "A", 4),
    "anc_points": ("A", 2),
    "gt_labels": ("B", "M", 1),
    "gt_bboxes": ("B", "M", 4),
    "mask_gt": ("B", "M", 1),
}


class Labels(NamedTuple):
    """The N labels of a batch, without the padding."""

    image: Tensor  # (N,)
    gt_index: Tensor  # (N,)
    cls: Tensor  # (N,), as given
    corners: Tensor  # (4, N) float32: x1, y1, x2, y2


def check_shapes(tensors: tuple[Tensor, ...], num_classes: int) -> None:
    """tensors: in the order of SHAPES."""
    sizes: dict[object, int] = {1: 1, 2: 2, 4: 4, "num_classes": num_classes}
    for (name, axes), tensor in zip(SHAPES.items(), tensors, strict=True):
        if not isinstance(tensor, Tensor):
            raise InvalidInput(f"{name} is a {type(tensor).__name__}; it must be a torch tensor")
        if tensor.ndim != len(axes) or any(
            sizes.setdefault(axis, size) != size
            for axis, size in zip(axes, tensor.shape, strict=True)
        ):
            named = [axis for axis in axes if isinstance(axis, str) and axis in sizes]
            known = "".join(f", {axis} = {sizes[axis]}" for axis in named)
            raise InvalidInput(
                f"{name} has shape {tuple(tensor.shape)}; "
                f"it must be ({', '.join(map(str, axes))}){known}"
            )
        if tensor.device != tensors[0].device:
            raise InvalidInput(f"{name} is on {tensor.device} and pd_scores on {tensors[0].device}")
    if not 0 < sizes["A"] <= MAX_INDEX:
        raise InvalidInput(f"there are {sizes['A']:,} anchors; there must be 1 to {MAX_INDEX:,}")


def read_checked(number: Tensor, labels: Labels, scores: Tensor) -> int:
    """Fetch `number` from the device, and check the inputs' values in the same host sync."""
    classes, size = scores.shape[2], labels.corners[2:] - labels.corners[:2]
    good = is_index(torch, labels.cls.float(), classes - 1)
    good &= ((size >= 0) & (size < torch.inf)).all(0)  # NaN fails every comparison
    sample = scores[:, 0]  # reading all scores would take longer than the assignment
    outside = (sample < 0) | (sample > 1)
    result, good_labels, logits = torch.stack([number, good.sum(), outside.sum()]).tolist()
    if logits:
        raise InvalidInput("pd_scores has values outside [0, 1]; is the sigmoid missing?")
    if good_labels < len(good):
        _refuse_label(labels, int(good.int().argmin()), classes)
    return int(result)


def _refuse_label(labels: Labels, i: int, num_classes: int) -> NoReturn:
    place = [int(labels.image[i]), int(labels.gt_index[i])]
    cls, xyxy = float(labels.cls[i]), labels.corners[:, i].tolist()
    if not (cls.is_integer() and 0 <= cls < num_classes):
        raise InvalidInput(
            f"gt_labels{place} is {cls:g}; with num_classes = {num_classes} it must be a whole "
            f"number from 0 to {num_classes - 1}, or be left out by mask_gt"
        )
    swapped = xyxy[2] < xyxy[0] or xyxy[3] < xyxy[1]
    cause = "a negative size; are these xywh boxes, not xyxy?" if swapped else "not a finite box"
    raise InvalidInput(f"gt_bboxes{place} is ({', '.join(f'{v:g}' for v in xyxy)}): {cause}")
