"""Hypothesis strategies for heads, with grids and edge-case labels to go with them."""

import numpy as np
from hypothesis import strategies as st

from assign_core import CenterCell, Head, ShapeIoU, SizeRatio
from assign_core.collisions import POLICIES
from tests.support import edge_targets

sides = st.integers(2, 400) | st.floats(1.5, 400)
anchor = st.tuples(sides, sides)
anchor_ts = st.sampled_from([4.0, 2.0, 3.3744, 2.91]) | st.floats(1.1, 9)
rules = st.one_of(
    st.builds(SizeRatio, anchor_ts, st.sampled_from([0.0, 0.3, 0.5, 1.0])),
    st.builds(ShapeIoU, st.sampled_from([None, 0.0, 0.213, 0.25])),
    st.builds(CenterCell, st.sampled_from([0.0, 0.005, 0.05])),
)
stride_lists = st.lists(st.sampled_from([4, 8, 12, 16, 32, 64]), min_size=1, max_size=5).map(sorted)


@st.composite
def yolov5_heads(draw):
    """What YOLOv5 itself can express: the same number of anchors on each level."""
    strides, count = draw(stride_lists), draw(st.integers(1, 5))
    anchors = [draw(st.lists(anchor, min_size=count, max_size=count)) for _ in strides]
    return Head(anchors, strides, SizeRatio(draw(anchor_ts)))


@st.composite
def yolo_heads(draw):
    strides, rule = draw(stride_lists), draw(rules)
    options = {"collisions": draw(st.sampled_from(POLICIES)), "rescue": draw(st.booleans())}
    if isinstance(rule, CenterCell):
        return Head(None, strides, rule, **options)
    table = draw(st.lists(anchor, min_size=1, max_size=8))
    table += table[: draw(st.integers(0, 2))]  # twins, which tie
    mask = st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=4, unique=True)
    return Head.from_table(table, [draw(mask) for _ in strides], strides, rule, **options)


@st.composite
def cases(draw, heads, most=40):
    """(targets, shapes, head)"""
    head = draw(heads)
    shapes = head.grids([draw(st.sampled_from([32, 64, 96, 384, 416, 640])) for _ in "hw"])
    targets = edge_targets(draw(st.integers(0, 2**32)), draw(st.integers(0, most)), head, shapes)
    twins = targets[: draw(st.integers(0, 3))]
    return np.concatenate([targets, twins]), shapes, head
