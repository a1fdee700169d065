"""Apply a head's box form to the positives of a result. The formulas are in `box_forms`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assign_core.arrays import Array, like, namespace
from assign_core.box_forms import BoxForm, Frame, Pairs
from assign_core.errors import InvalidInput
from assign_core.head import USUAL_FORMS
from assign_core.result import Assignment


def encode(result: Assignment) -> list[Array]:
    """The regression targets of the positives: (M, 4) float32 for each level, all finite."""
    return _apply(form_of(result).encode, result, [level.tbox for level in result.levels])


def decode(result: Assignment, codes: Sequence[Array]) -> list[Array]:
    """Undo `encode`: (M, 4) normalized cx, cy, w, h for each level. Gradients flow through.

    codes: (M, 4) for each level: targets, or activated predictions at the positives.
    """
    boxes = _apply(form_of(result).decode, result, codes)
    for i, (level, (height, width)) in enumerate(zip(result.levels, result.shapes, strict=True)):
        xp, (gi, gj) = namespace(boxes[i]), (like(x, boxes[i]) for x in (level.gi, level.gj))
        corner = xp.stack([gi, gj, 0 * gi, 0 * gj], 1)
        grid = like(np.array([width, height] * 2, np.float32), boxes[i])
        boxes[i] = (boxes[i] + xp.asarray(corner, dtype=xp.float32)) / grid
    return boxes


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
        xp = namespace(value)
        halves = function(xp, value[:, :2], value[:, 2:], frame_of(result, i, value))
        mapped.append(xp.concatenate(halves, 1))
    return mapped


def frame_of(result: Assignment, i: int, model: Array) -> Frame:
    """Level i's frame, in arrays of the kind and on the device of `model`."""
    head, level = result.head, result.levels[i]
    grid = np.array(result.shapes[i][::-1])
    cells_per_pixel = grid / result.image_size[::-1]
    step = result.layout.spacings[i] * cells_per_pixel  # 1 where the grid divides the image
    constants = grid, head.strides[i] * cells_per_pixel, step - 1, head.anchor_offset * step
    grid, stretch, drift, offset = like(np.array(constants, np.float32), model)

    xp, anch = namespace(model), like(level.anch, model)
    cell = xp.stack([like(level.gi, model), like(level.gj, model)], 1)
    point = xp.asarray(cell, dtype=xp.float32) * drift + offset
    return Frame(i, grid, anch, anch * stretch, point)
