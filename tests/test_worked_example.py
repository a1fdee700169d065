"""A published walk-through of YOLOv5's build_targets: 7 labels give 12 rows on the finest level."""

import pytest

from tests.support import SHAPES, YOLOV5

TARGETS = [
    # image, class, cx, cy, w, h
    [0, 2, 0.23471, 0.63425, 0.30464, 0.16110],
    [0, 3, 0.08736, 0.64150, 0.11682, 0.21073],
    [0, 3, 0.86652, 0.63158, 0.10384, 0.19088],
    [0, 2, 0.69091, 0.65983, 0.21684, 0.24738],
    [0, 2, 0.95464, 0.64647, 0.09072, 0.13514],  # centre (76.37, 51.72): left and down join
    [0, 2, 0.69473, 0.98720, 0.17866, 0.02560],  # centre (55.58, 78.98): right and down
    [0, 3, 0.87034, 0.98758, 0.13743, 0.02484],  # centre (69.63, 79.01): right and up
]
# Labels 0 to 3 are over four times the size of every anchor of this level.
SIZES = {4: [7.2576, 10.8112], 5: [14.2928, 2.048], 6: [10.9944, 1.9872]}
ANCHORS = {1: [2, 3.75], 2: [4.125, 2.875]}
ROWS = [
    # label, anchor, gj, gi, class, x offset, y offset
    (4, 1, 51, 76, 2, 0.3712, 0.7176),  # centre
    (4, 2, 51, 76, 2, 0.3712, 0.7176),
    (5, 2, 78, 55, 2, 0.5784, 0.9760),
    (6, 2, 79, 69, 3, 0.6272, 0.0064),
    (4, 1, 51, 75, 2, 1.3712, 0.7176),  # left
    (4, 2, 51, 75, 2, 1.3712, 0.7176),
    (6, 2, 78, 69, 3, 0.6272, 1.0064),  # up
    (5, 2, 78, 56, 2, -0.4216, 0.9760),  # right
    (6, 2, 79, 70, 3, -0.3728, 0.0064),
    (4, 1, 52, 76, 2, 0.3712, -0.2824),  # down
    (4, 2, 52, 76, 2, 0.3712, -0.2824),
    (5, 2, 79, 55, 2, 0.5784, -0.0240),
]


def test_the_twelve_rows(any_assign):
    level = any_assign(TARGETS, SHAPES, YOLOV5).levels[0]
    indices = zip(level.src, level.a, level.gj, level.gi, level.tcls, strict=True)
    assert list(indices) == [row[:5] for row in ROWS]
    assert not level.b.any()
    for (label, anchor, *_, x, y), tbox, anch in zip(ROWS, level.tbox, level.anch, strict=True):
        assert tbox.tolist() == pytest.approx([x, y, *SIZES[label]], abs=1e-4)
        assert anch.tolist() == ANCHORS[anchor]
