"""DetectionLoss: box, objectness and class loss, weighted as YOLOv5 weights them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from assign_core import engine, regression
from assign_core.checks import number
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.result import Assignment, Level, Slots
from assign_core.training.source import Assign, Source, on_device_of

OBJECTNESS, FIRST_CLASS = 4, 5  # a slot's channels are x, y, w, h, objectness, classes
# YOLOv5's objectness weights, finest level first.
BALANCE_OF_THREE, BALANCE = (4.0, 1.0, 0.4), (4.0, 1.0, 0.25, 0.06, 0.02)
FOCAL_ALPHA = 0.25  # Lin et al., "Focal Loss for Dense Object Detection"
EPS = 1e-7


class DetectionLoss(torch.nn.Module):
    """The sum over levels of three means.

    box: 1 - CIoU, over positives. The head's box form turns outputs into boxes.
    objectness: cross-entropy over all slots but the ignored. A positive's goal is its CIoU, and
        a negative's is 0. Where labels share a slot, the last row sets the goal.
    class: cross-entropy of each class, over positives. Zero if there is only one class.

    The settings have the names and defaults of YOLOv5's hyperparameters. box, obj, cls: the
    gains. obj_pw, cls_pw: weights of a positive goal. fl_gamma: above 0, the focal loss's
    exponent. balance: each level's objectness weight.
    """

    def __init__(
        self,
        head: Head,
        *,
        box: float = 0.05,
        obj: float = 1.0,
        cls: float = 0.5,
        obj_pw: float = 1.0,
        cls_pw: float = 1.0,
        label_smoothing: float = 0.0,
        fl_gamma: float = 0.0,
        balance: Sequence[float] | None = None,
        assign: Assign = engine.assign,
    ) -> None:
        super().__init__()
        self._source = Source(head, assign)
        self.box, self.obj, self.cls = _weight("box", box), _weight("obj", obj), _weight("cls", cls)
        self.obj_pw, self.cls_pw = _weight("obj_pw", obj_pw), _weight("cls_pw", cls_pw)
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)
        self.fl_gamma = _weight("fl_gamma", fl_gamma)
        levels = len(head.strides)
        if balance is None:
            balance = BALANCE_OF_THREE if levels == 3 else BALANCE[:levels]
        if np.shape(balance) != (levels,):
            raise InvalidInput(f"balance must hold a weight for each of the {levels} levels")
        self.balance = [_weight(f"balance[{i}]", weight) for i, weight in enumerate(balance)]

    def forward(self, predictions: Sequence[Tensor], result: Any) -> tuple[Tensor, Tensor]:
        """(The loss times the batch size: (1,). Its box, objectness and class parts, detached.)

        predictions: for each level, (B, A, H, W, 5 + classes) logits.
        result: a result, targets, or (targets, result), as for `BuildTargets`.
        """
        classes = _class_count(predictions, self._source.head)
        result = self._source(predictions, result)
        _check_classes(result, classes)  # before the move, after which reading waits for a GPU
        result = on_device_of(predictions, result)
        levels = [self._level(i, logits, result) for i, logits in enumerate(predictions)]
        box, obj, cls = torch.stack(levels).sum(0).split(1)
        parts = torch.cat([box * self.box, obj * self.obj, cls * self.cls])
        return parts.sum(0, keepdim=True) * len(predictions[0]), parts.detach()

    def _level(self, i: int, logits: Tensor, result: Assignment) -> Tensor:
        """(3,): level i's box, objectness and class loss, before the gains."""
        level, ignored = result.levels[i], result.ignored[i]
        slots = _flat(level, logits.shape)
        objectness, positives = _gather(logits, slots)
        box = cls = objectness.new_zeros(())
        goals = torch.zeros_like(objectness)
        if len(slots):
            quality = complete_iou(_boxes(positives[:, :OBJECTNESS], result, i), level.tbox)
            box = (1 - quality).mean()
            # Writing rows that share a slot has no set order, so each writes the last one's value.
            rows = torch.arange(len(slots), device=slots.device)
            last = torch.empty_like(goals, dtype=torch.int64)
            last.scatter_reduce_(0, slots, rows, "amax", include_self=False)
            goals[slots] = quality.detach().clamp(min=0)[last[slots]]
            if positives.shape[1] > FIRST_CLASS + 1:
                cls = self._class_loss(positives[:, FIRST_CLASS:], level.tcls)

        errors = self._cross_entropy(objectness, goals, self.obj_pw)
        if skipped := len(ignored.b):
            errors = errors.index_fill(0, _flat(ignored, logits.shape), 0)
        obj = errors.sum() / max(len(errors) - skipped, 1)
        return torch.stack([box, obj * self.balance[i], cls])

    def _class_loss(self, logits: Tensor, tcls: Tensor) -> Tensor:
        margin = self.label_smoothing / 2
        goals = torch.full_like(logits, margin).scatter_(1, tcls[:, None], 1 - margin)
        return self._cross_entropy(logits, goals, self.cls_pw).mean()

    def _cross_entropy(self, logits: Tensor, goals: Tensor, positive_weight: float) -> Tensor:
        weight = None if positive_weight == 1 else logits.new_full((1,), positive_weight)
        errors = binary_cross_entropy_with_logits(
            logits, goals, pos_weight=weight, reduction="none"
        )
        if not self.fl_gamma:
            return errors
        # The chance of being wrong. At exactly 0 its power has no gradient for a gamma below 1.
        miss = torch.lerp(logits.sigmoid(), (-logits).sigmoid(), goals).clamp(min=1e-30)
        alpha = (1 - FOCAL_ALPHA) + (2 * FOCAL_ALPHA - 1) * goals
        return alpha * miss**self.fl_gamma * errors


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """(M,): CIoU of two lists of (cx, cy, w, h) boxes. Zheng et al., "Distance-IoU Loss"."""
    (a_centre, a_size), (b_centre, b_size) = a.T.contiguous().split(2), b.T.contiguous().split(2)
    a_low, a_high = a_centre - a_size / 2, a_centre + a_size / 2  # (2, M)
    b_low, b_high = b_centre - b_size / 2, b_centre + b_size / 2
    (aw, ah), (bw, bh) = a_size, b_size
    shared_w, shared_h = (a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0)
    overlap = shared_w * shared_h
    iou = overlap / (aw * ah + bw * bh - overlap + EPS)

    hull = a_high.maximum(b_high) - a_low.minimum(b_low)
    distance = (a_centre - b_centre).square().sum(0) / (hull.square().sum(0) + EPS)
    # A predicted size can be 0, where the angle has no finite gradient.
    angle = torch.atan2(*a_size.clamp(min=1e-18)) - torch.atan2(bw, bh)
    aspect = (2 / math.pi * angle).square()
    trade_off = (aspect / (1 + EPS - iou + aspect)).detach()
    return iou - distance - trade_off * aspect  # type: ignore[no-any-return]


def _boxes(outputs: Tensor, result: Assignment, i: int) -> Tensor:
    """(M, 4): the boxes that level i's raw outputs stand for, measured as `tbox` is."""
    form, frame = regression.form_of(result), regression.frame_of(result, i, outputs)
    codes = form.activate(torch, outputs[:, :2], outputs[:, 2:], frame)
    return torch.cat(form.decode(torch, *codes, frame), dim=1)


def _flat(slots: Level | Slots, shape: Sequence[int]) -> Tensor:
    """The slots' places among a level's B * A * H * W."""
    _, anchors, height, width, _ = shape
    place: Tensor = ((slots.b * anchors + slots.a) * height + slots.gj) * width + slots.gi
    return place


def _gather(logits: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Every slot's objectness, and all channels of `slots`, in at least float32.

    The gradient of a read is as large as `logits` and takes most of the loss's time, so this
    makes one read and not two.
    """
    channels, device = logits.shape[-1], logits.device
    objectness = torch.arange(OBJECTNESS, logits.numel(), channels, device=device)
    rows = slots[:, None] * channels + torch.arange(channels, device=device)
    values = logits.reshape(-1).index_select(0, torch.cat([objectness, rows.view(-1)]))
    scores, positives = regression.widened(values).split([len(objectness), rows.numel()])
    return scores, positives.view(rows.shape)


def _weight(name: str, value: float) -> float:
    return number(name, value, 0, 1e30)


def _class_count(predictions: Sequence[Tensor], head: Head) -> int:
    shapes = [tuple(getattr(level, "shape", ())) for level in predictions]
    channels = {shape[-1] if len(shape) == 5 else 0 for shape in shapes}
    if len(channels) != 1 or min(channels) < FIRST_CLASS:
        raise InvalidInput(
            f"predictions have the shapes {shapes}; each level must be (B, A, H, W, 5 + classes)"
        )
    if head.anchors is None and shapes[0][1] != 1:
        raise InvalidInput(
            f"predictions have {shapes[0][1]} boxes a cell, but a head without anchors has one "
            "slot a cell, and this loss does not choose among boxes"
        )
    classes = min(channels) - FIRST_CLASS
    if head.num_classes not in (None, max(classes, 1)):
        raise InvalidInput(
            f"predictions have 5 + {classes} channels, but num_classes is {head.num_classes}"
        )
    return classes


def _check_classes(result: Assignment, classes: int) -> None:
    """Only a head that did not vouch for the classes makes this read the result."""
    if classes <= 1 or result.head.num_classes == classes or not any(result.counts.positives):
        return
    _, _, _, _, tcls, src = result.regions.indices
    if (highest := int(tcls.max())) >= classes:
        raise InvalidInput(
            f"targets row {int(src[tcls.argmax()])} has class {highest}, but the predictions "
            f"have {classes} classes; does it count from 1?"
        )
