"""The YOLO rules and their options: cases that a person can check, then a reference."""

import numpy as np
import pytest
from hypothesis import given, settings

from assign_core import CenterCell, Head, ShapeIoU, SizeRatio, assign
from tests.reference import reference_rows
from tests.strategies import cases, yolo_heads
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

ORDINARY = [0, 0, 0.503, 0.503, 0.05, 0.05]
NEARBY = [0, 1, 0.504, 0.504, 0.055, 0.05]
TINY = [0, 0, 0.503, 0.503, 3 / 640, 3 / 640]
SLIVER = [0, 0, 0.503, 0.503, 400 / 640, 8 / 640]


def slots(result):
    return [
        (i, *slot) for i, level in enumerate(result.levels) for slot in zip(*level[:4], strict=True)
    ]


@pytest.mark.parametrize(
    ("targets", "positives", "distinct", "unmatched"),
    [
        ([ORDINARY], [9, 9, 3], 21, []),
        ([TINY, ORDINARY, SLIVER], [9, 9, 3], 21, [0, 2]),
        ([ORDINARY, NEARBY], [18, 18, 6], 21, []),
        ([[0, 0, 0.5, 0.5, 0.05, 0.05]], [15, 15, 5], 21, []),  # on a corner, two rows repeat
        ([[0, 0, 0.5, 0.5, 0, 0.05], [0, 0, 0.5, 0.5, -0.0, -0.0]], [0, 0, 0], 0, [0, 1]),
    ],
)
def test_yolov5_counts(any_assign, targets, positives, distinct, unmatched):
    result = any_assign(targets, SHAPES, YOLOV5)
    assert [len(level.b) for level in result.levels] == positives
    assert len(set(slots(result))) == distinct
    assert result.unmatched.tolist() == unmatched


def test_a_centre_on_the_right_border_is_clamped(any_assign):
    level = any_assign([[0, 0, 1.0, 0.503, 0.05, 0.05]], SHAPES, YOLOV5).levels[0]
    assert level.gi.tolist() == [79] * 9
    assert level.tbox[:, 0].tolist() == [1.0] * 9


def test_height_and_width_are_not_swapped(any_assign):
    shapes = [(48, 80), (24, 40), (12, 20)]  # 384 high, 640 wide
    result = any_assign([[0, 0, 0.9, 0.26, 32 / 640, 24 / 384]], shapes, YOLOV5)
    level = result.levels[0]
    assert result.image_size == (384, 640)
    assert (level.gj[0], level.gi[0]) == (12, 72)
    assert level.tbox[0, 2:].tolist() == [4, 3]


@pytest.mark.parametrize(("reach", "cells"), [(0, 1), (0.5, 3), (1, 5)])
def test_reach(any_assign, reach, cells):
    result = any_assign([ORDINARY], SHAPES, YOLOV5.replace(rule=SizeRatio(reach=reach)))
    assert result.counts.positives == [3 * cells, 3 * cells, cells]


def test_masks_may_skip_and_share_anchors(any_assign):
    head = Head.preset("yolov4-tiny")  # masks (1, 2, 3) and (3, 4, 5)
    targets = [[0, 0, 0.5, 0.5, w / 416, h / 416] for w, h in [(10, 14), (81, 82)]]
    result = any_assign(targets, head.grids((416, 416)), head)
    assert [(level.a.tolist(), level.src.tolist()) for level in result.levels] == [
        ([2], [1]),
        ([0], [1]),
    ]
    assert result.unmatched.tolist() == [0]
    rescued = any_assign(targets, head.grids((416, 416)), head.replace(rescue=True)).levels[0]
    assert (rescued.a.tolist(), rescued.src.tolist()) == ([0, 2], [0, 1])


@pytest.mark.parametrize(("collisions", "winner"), [("first", 0), ("last", 2), ("best_fit", 1)])
def test_collisions(any_assign, collisions, winner):
    head = Head([[(32, 32)]], [32], SizeRatio(reach=0), collisions=collisions)
    targets = [[0, 0, 0.51, 0.51, side, side] for side in (0.1, 0.05, 0.08)]  # the anchor is 0.05
    result = any_assign(targets, [(20, 20)], head)
    assert result.levels[0].src.tolist() == [winner]
    assert result.unmatched.tolist() == [row for row in range(3) if row != winner]


def test_best_fit_then_goes_by_distance_then_by_row(any_assign):
    head = Head(None, [64], CenterCell(), collisions="best_fit")
    targets = [[0, 0, x, 0.5, 0.1, 0.1] for x in (0.45, 0.49, 0.49, 0.55)]
    assert any_assign(targets, [(7, 7)], head).levels[0].src.tolist() == [1]


def test_rescue_gives_the_best_anchor_its_usual_cells(any_assign):
    flat = [0, 0, 0.5, 0.5, 0.1, 0]
    result = any_assign([TINY, flat], SHAPES, YOLOV5.replace(rescue=True))
    assert result.counts.positives == [3, 0, 0]
    assert result.levels[0].a.tolist() == [0, 0, 0]
    assert result.unmatched.tolist() == [1]


def test_min_size_is_compared_in_float64(any_assign):
    below = np.float32(0.005)  # 0.00499999...
    targets = [[0, 0, 0.5, 0.5, w, 0.1] for w in (below, np.nextafter(below, np.float32(1)))]
    assert any_assign(targets, [(7, 7)], Head(None, [64], CenterCell())).unmatched.tolist() == [0]


@settings(max_examples=150)
@given(cases(yolo_heads()))
def test_every_rule_and_option_equals_the_reference(any_assign, case):
    result = any_assign(*case)
    expected = reference_rows(*case, result.image_size)
    for level, rows in zip(result.levels, expected, strict=True):
        assert np.column_stack(level[:7]).tolist() == rows
    matched = {row[5] for rows in expected for row in rows}
    assert result.unmatched.tolist() == [i for i in range(len(case[0])) if i not in matched]
    assert_same(result, assign(*case))


@pytest.mark.parametrize("rule", [SizeRatio(reach=1), ShapeIoU(0.1)])
def test_the_largest_head_and_indices(any_assign, rule):
    rng = np.random.default_rng(0)
    head = Head(rng.uniform(20, 9000, (8, 64, 2)), [2**i for i in range(8)], rule)
    head, shapes = head.replace(collisions="last", rescue=True), head.grids((16384, 16384))
    targets = np.tile(random_targets(0, 6), (2, 1))
    targets[::2, :4] = 2**24, 2**24, 1, 1
    result = any_assign(targets, shapes, head)
    expected = reference_rows(targets, shapes, head, result.image_size)
    assert [np.column_stack(level[:7]).tolist() for level in result.levels] == expected
    assert max(level.a.max(initial=0) for level in result.levels) == 63
