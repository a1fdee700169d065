"""Apply a head's box form to the positives of a result. The formulas are in `box_forms`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assign_core.arrays import Array, is_tensor, like, namespace, to_tensor
from assign_core.box_forms import USUAL_FORMS, BoxForm, Frame, Pairs
from assign_core.errors import InvalidInput
from assign_core.result import Assignment


def encode(result: Assignment) -> list[Array]:
    """The regression targets of the positives: (M, 4) float32 for each level, all finite."""
    return _apply(form_of(result).encode, result, [level.tbox for level in result.levels])


def decode(result: Assignment, codes: Sequence[Array]) -> list[Array]:
    """Undo `encode`: (M, 4) normalized cx, cy, w, h for each level. Gradients flow through.

    codes: (M, 4) for each level: targets, or activated predictions at the positives.
    """

    def normalized(xp: Any, txy: Array, twh: Array, frame: Frame) -> Pairs:
        xy, wh = form_of(result).decode(xp, txy, twh, frame)
        return (xy + frame.cell) / frame.grid, wh / frame.grid

    return _apply(normalized, result, codes)


def activate(result: Assignment, outputs: Sequence[Array]) -> list[Array]:
    """From the network's raw box outputs at the positives, (M, 4) for each level, to codes."""
    return _apply(form_of(result).activate, result, outputs)


def form_of(result: Assignment) -> BoxForm:
    return result.head.box_form or USUAL_FORMS[type(result.head.rule)]


def _apply(
    function: Callable[[Any, Array, Array, Frame], Pairs],
    result: Assignment,
    values: Sequence[Array],
) -> list[Array]:
    shapes = [tuple(getattr(value, "shape", ())) for value in values]
    wanted = [(rows, 4) for rows in result.counts.positives]
    if shapes != wanted:
        raise InvalidInput(f"got arrays of the shapes {shapes}, but the positives need {wanted}")
    mapped = []
    for i, value in enumerate(values):
        xp, value = namespace(value), widened(value)
        halves = function(xp, value[:, :2], value[:, 2:], frame_of(result, i, value))
        mapped.append(xp.concatenate(halves, 1))
    return mapped


def widened(values: Array) -> Array:
    """In at least float32: sizes overflow half precision."""
    if values.itemsize >= 4:
        return values
    return values.float() if is_tensor(values) else values.astype(np.float32)


def frame_of(result: Assignment, i: int, model: Array) -> Frame:
    """Level i's frame, in arrays of the kind and on the device of `model`."""
    head, level = result.head, result.levels[i]
    grid = np.array(result.shapes[i][::-1])
    cells_per_pixel = grid / result.image_size[::-1]
    step = result.layout.spacings[i] * cells_per_pixel  # 1 where the grid divides the image
    constants = grid, head.strides[i] * cells_per_pixel, step - 1, head.anchor_offset * step
    grid, stretch, drift, offset = beside(np.array(constants, np.float32), model)

    xp = namespace(model)
    gi, gj, anch = (beside(column, model) for column in (level.gi, level.gj, level.anch))
    cell = xp.asarray(xp.stack([gi, gj], 1), dtype=xp.float32)
    return Frame(i, grid, cell, anch, anch * stretch, cell * drift + offset)


def beside(array: Array, model: Array) -> Array:
    """As `like`, but the host does not wait for a GPU's queue to run dry before the copy."""
    if is_tensor(model) and model.is_cuda:
        return to_tensor(array).to(model.device, non_blocking=True)
    return like(array, model)
