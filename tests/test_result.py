"""What a result offers, as NumPy arrays and as tensors."""

import pickle

import numpy as np
import pytest
import torch

from assign_core import InvalidInput, assign
from tests.support import SHAPES, YOLOV5, assert_identical, assert_same, random_targets

kinds = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])


@kinds
def test_as_yolov5_holds_the_levels(kind):
    result = assign(kind(random_targets(0, 60)), SHAPES, YOLOV5)
    tcls, tbox, indices, anch = result.as_yolov5()
    assert [type(x) for x in (tcls, tbox, indices, anch, indices[0])] == [list] * 4 + [tuple]
    for i, level in enumerate(result.levels):
        ours = (*indices[i], tcls[i], tbox[i], anch[i])
        for actual, expected in zip(ours, (*level[:5], level.tbox, level.anch), strict=True):
            assert type(actual) is type(kind(np.empty(0)))
            assert_identical(actual, expected)


@kinds
def test_results_are_writable_picklable_and_their_own(any_assign, kind):
    targets = kind(random_targets(0, 60))
    first, second = (any_assign(targets, SHAPES, YOLOV5) for _ in range(2))
    copy = pickle.loads(pickle.dumps(first))
    for array in (*first.levels[0], *copy.levels[1], first.unmatched):
        array[:] = 7
    assert_same(second, assign(targets, SHAPES, YOLOV5))
    assert_identical(copy.levels[0].tbox, second.levels[0].tbox)
    assert (copy.head, copy.shapes) == (YOLOV5, SHAPES)


def test_to_gives_tensors_and_numpy_gives_them_back():
    result = assign(random_targets(0, 60), SHAPES, YOLOV5)
    moved = result.to("cpu", non_blocking=True)
    assert isinstance(moved.levels[0].b, torch.Tensor)
    assert isinstance(moved.numpy().levels[0].b, np.ndarray)
    assert_same(moved.numpy(), result)


@kinds
def test_masks(kind):
    targets = kind(np.float32([[1, 0, 0.503, 0.253, 0.4, 0.4]]))
    result = assign(targets, [(48, 80), (24, 40), (12, 20)], YOLOV5, batch_size=3)
    objects, backgrounds = result.masks()
    assert [tuple(mask.shape) for mask in objects] == [(3, 3, *shape) for shape in result.shapes]
    for level, positive, background in zip(result.levels, objects, backgrounds, strict=True):
        slots = np.column_stack(level[:4]).tolist()
        assert np.argwhere(np.asarray(positive)).tolist() == sorted(slots)
        assert (positive != background).all()
    assert objects[2].sum() == 9
    assert len(assign(targets, SHAPES, YOLOV5).masks()[0][0]) == 2
    with pytest.raises(InvalidInput, match="later images"):
        result.masks(batch_size=1)
