"""Predictions and results for the tests of assign_core.training."""

import torch

from assign_core import Head, SizeRatio, assign
from tests.support import YOLOV5, assert_identical, random_targets

SIZE = (96, 128)
ONE_SLOT = Head([[(8, 8)]], (8,), SizeRatio(reach=0))
TARGETS = torch.from_numpy(random_targets(0, 40))


def predictions(size=SIZE, images=4, classes=3, head=YOLOV5):
    random = torch.Generator().manual_seed(0)
    return [
        torch.randn(images, anchors, *grid, 5 + classes, generator=random).requires_grad_()
        for anchors, grid in zip(head.anchor_counts, head.grids(size), strict=True)
    ]


def made_for(head=YOLOV5, size=SIZE, targets=TARGETS, images=4):
    return assign(targets, head.grids(size), head, batch_size=images, image_size=size)


def leaves(value):
    if isinstance(value, torch.Tensor):
        return [value.detach()]
    return [leaf for item in value for leaf in leaves(item)]


def assert_all_identical(actual, expected):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert_identical(ours, theirs)
