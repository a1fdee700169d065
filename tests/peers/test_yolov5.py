"""Bit for bit against build_targets of the installed yolov5 package."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from assign_core import assign
from benchmarks import peers
from benchmarks.workloads import as_targets, real_images
from tests.strategies import cases, yolov5_heads
from tests.support import DATA, SHAPES, YOLOV5, assert_identical, needs_data


def assert_equals_yolov5(result, targets):
    head, device = result.head, targets.device
    theirs = peers.build_targets(head, device)(peers.predictions(head, result.shapes), targets)
    ours, ours_structure = torch.utils._pytree.tree_flatten(result.as_yolov5())
    theirs, their_structure = torch.utils._pytree.tree_flatten(theirs)
    assert ours_structure == their_structure
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.device == expected.device
        assert_identical(actual, expected)


@settings(max_examples=200)
@given(cases(yolov5_heads(), most=120))
def test_cell_edges_and_thresholds(any_assign, case):
    targets = torch.from_numpy(case[0])
    assert_equals_yolov5(any_assign(targets, *case[1:]), targets)


@pytest.mark.gpu
@settings(max_examples=200)
@given(cases(yolov5_heads(), most=120))
def test_on_the_same_gpu(case):
    targets = torch.from_numpy(case[0]).cuda()
    assert_equals_yolov5(assign(targets, *case[1:]), targets)


@needs_data
@pytest.mark.parametrize(
    ("name", "labels", "unmatched", "positives"),
    [
        ("coco-val2017", 36_335, 216, [143_538, 195_328, 147_634]),
        ("visdrone2019-val", 38_759, 1_606, [254_248, 80_700, 11_033]),
    ],
)
def test_whole_data_sets(any_assign, name, labels, unmatched, positives):
    images, totals = real_images(DATA, name), np.zeros(5, int)
    for start in range(0, len(images), 16):
        targets = torch.from_numpy(as_targets(images[start : start + 16]))
        result = any_assign(targets, SHAPES, YOLOV5)
        assert_equals_yolov5(result, targets)
        totals += len(targets), len(result.unmatched), *result.counts.positives
    assert totals.tolist() == [labels, unmatched, *positives]
