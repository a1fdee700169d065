"""Switches an ultralytics training run over to TaskAligned. Imports ultralytics only when used."""

import math
import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from assign_core.errors import InvalidInput
from assign_core.training.task_aligned import TaskAligned

MATCHED_VERSION = "8.4.190"
SETTINGS = ("topk", "num_classes", "alpha", "beta", "stride", "eps", "topk2")
# Where a criterion keeps further losses: YOLO26's two heads, and YOLOE's visual prompts.
INNER_LOSSES = ("one2many", "one2one", "vp_criterion")


def use_task_aligned(model: Any) -> None:
    """Make ultralytics train `model` with TaskAligned in place of its TaskAlignedAssigner.

    A `YOLO` object or a trainer is switched when training starts; a bare network such as
    `DetectionModel`, at once. The switch raises InvalidInput, and changes nothing, if the
    installed release follows another rule. It warns about each assigner that it leaves alone.
    """
    if hasattr(model, "add_callback"):
        if _on_train_start not in model.callbacks["on_train_start"]:
            model.add_callback("on_train_start", _on_train_start)
    elif isinstance(getattr(model, "args", None), dict):
        raise InvalidInput(
            "this network belongs to a YOLO object, whose train() builds a new one; pass that "
            "object. To train it in your own loop, first set model.args = get_cfg()"
        )
    else:
        _switch(model)


def _on_train_start(trainer: Any) -> None:
    """At module level, so that it pickles into the workers of a multi-GPU run."""
    _switch(trainer.model)


def _switch(model: Any) -> None:
    while hasattr(model, "_orig_mod") or hasattr(model, "module"):  # compiled, or parallel
        model = model._orig_mod if hasattr(model, "_orig_mod") else model.module
    if not hasattr(model, "init_criterion"):
        raise InvalidInput(
            "use_task_aligned takes an ultralytics YOLO object, trainer or network, "
            f"not {type(model).__name__}"
        )
    name = type(model).__name__
    criterion = getattr(model, "criterion", None)  # a resumed run's holds its schedule
    if criterion is None:
        if hasattr(model, "get_visual_pe"):
            return _leave(f"{name} chooses its loss by the first batch, and has seen none")
        if not hasattr(model, "args"):
            raise InvalidInput(f"{name} has no args, which its loss needs; set model.args first")
        criterion = model.init_criterion()

    losses = list(_losses(criterion))
    if not losses:
        return _leave(f"{name} trains without a Task-Aligned assigner")
    stock = import_module("ultralytics.utils.tal").TaskAlignedAssigner
    checked = [(x, _replacement(x.assigner)) for x in losses if type(x.assigner) is stock]
    for loss, assigner in checked:
        loss.assigner = assigner
    model.criterion = criterion
    others = {type(x.assigner).__name__ for x in losses if not isinstance(x.assigner, TaskAligned)}
    for other in sorted(others):
        _leave(f"{name} uses {other}, which follows another rule")


def _leave(reason: str) -> None:
    warnings.warn(f"use_task_aligned: {reason}; it is left as it is", stacklevel=4)


def _losses(criterion: Any) -> Iterator[Any]:
    """Every loss in `criterion` that has an assigner."""
    if hasattr(criterion, "assigner"):
        yield criterion
    for name in INNER_LOSSES:
        if hasattr(criterion, name):
            yield from _losses(getattr(criterion, name))


def _replacement(original: Any) -> TaskAligned:
    """A TaskAligned with the settings of `original`, once both have given the same answer."""
    ours = TaskAligned(**{x: getattr(original, x) for x in SETTINGS if hasattr(original, x)})
    inputs = probe(ours.stride, ours.num_classes)
    expected = ours(*inputs)
    try:
        _compare(original(*inputs), expected)
    except (AssertionError, IndexError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"ultralytics {import_module('ultralytics').__version__} assigns a test batch "
            f"differently from TaskAligned, which follows {MATCHED_VERSION}; install "
            f"ultralytics=={MATCHED_VERSION}, or train without use_task_aligned"
        ) from error
    return ours


def _compare(theirs: Sequence[Tensor], ours: Sequence[Tensor]) -> None:
    """Raise unless the five outputs agree on the weighted positives."""
    torch.testing.assert_close(theirs[2], ours[2], rtol=1e-4, atol=1e-30)
    weighted = ours[2].amax(2) > 0
    for their, our in zip(theirs, ours, strict=True):
        torch.testing.assert_close(their[weighted], our[weighted])


def probe(strides: Sequence[float], num_classes: int) -> tuple[Tensor, ...]:
    """A batch without ties that reaches every step of the rule: crowded labels of all sizes."""
    generator = torch.Generator().manual_seed(0)  # the run's own random numbers stay as they were

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator)

    images, labels, cell = 2, 48, min(strides)
    axes = [[(torch.arange(math.ceil(n * cell / s)) + 0.5) * s for n in (32, 48)] for s in strides]
    centres = torch.cat([torch.cartesian_prod(ys, xs).flip(1) for ys, xs in axes])
    # Off the first row, where the original's top-k finds its zero-weight fillers.
    middle = (10 + 14 * uniform(images, labels, 2)) * cell
    reach = cell / 4 * 24 ** uniform(images, labels, 1) * (0.7 + 0.6 * uniform(images, labels, 2))
    boxes = torch.cat([middle - reach, middle + reach], 2)
    classes = (uniform(images, labels, 1) * num_classes).floor()

    nearest = torch.cdist(centres.expand(images, -1, -1), middle).argmin(2, keepdim=True)
    copies, noise = boxes.take_along_dim(nearest, 1), uniform(images, len(centres), 4) - 0.5
    predicted = copies + noise * reach.take_along_dim(nearest, 1).repeat(1, 1, 2)
    scores = uniform(images, len(centres), num_classes)
    scores[1] *= 1e-12  # metrics as faint as a fresh network's, where eps counts
    return scores, predicted, centres, classes, boxes, (uniform(images, labels, 1) < 0.9).float()
