"""Helpers that many test files use."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from assign_core import CenterCell, Head, Level, ShapeIoU, SizeRatio
from assign_core.arrays import to_numpy

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ["LABELASSIGN_DATA"]) if os.environ.get("LABELASSIGN_DATA") else None
needs_data = pytest.mark.skipif(DATA is None, reason="LABELASSIGN_DATA is not set")

YOLOV5 = Head.preset("yolov5")
SHAPES = ((80, 80), (40, 40), (20, 20))

# Our own vectors, and the larger set that lies beside the data folder.
VECTORS = sorted((ROOT / "tests/vectors").glob("*/*.npz"))
VECTORS += sorted((DATA.parent / "vectors").glob("*/*.npz")) if DATA else []


def vector_id(path):
    return f"{path.parent.name}/{path.stem}"


def load_vector(path):
    """(the file's arrays, its head with collisions="keep")."""
    vector = dict(np.load(path))
    params = json.loads(str(vector["params"]) or "{}")
    levels = range(len(vector["shapes"]))
    strides = [vector["image_size"][0] / height for height, _ in vector["shapes"]]
    family = path.parent.name
    if family == "yolov1":
        return vector, Head(None, strides, CenterCell())
    if "anchor_table_px" in vector:
        masks = [vector[f"mask_{level}"] for level in levels]
        rule = ShapeIoU(params.get("iou_thresh"))
        return vector, Head.from_table(vector["anchor_table_px"], masks, strides, rule)
    rule = SizeRatio(params.get("anchor_t", 4.0), 1.0 if family == "yolov7_aux" else 0.5)
    return vector, Head([vector[f"anchors_px_{level}"] for level in levels], strides, rule)


def assert_identical(actual, expected):
    """The same dtype, shape and bits."""
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.tobytes()


def assert_same(actual, expected):
    """Two results are identical in every field."""
    assert actual.counts == expected.counts
    for ours, theirs in zip(actual.regions, expected.regions, strict=True):
        assert_identical(ours, theirs)


def assert_matches_vector(result, vector):
    """For the vectors of YOLOv5 and v7, whose row order is ours."""
    for i, level in enumerate(result.levels):
        for name in Level._fields:
            assert_identical(getattr(level, name), vector[f"{name}_{i}"])


def random_targets(seed, n, images=4):
    rng = np.random.default_rng(seed)
    ids = rng.integers(images, size=n), rng.integers(3, size=n)
    size = np.exp(rng.uniform(-5.5, -0.2, (n, 1)) + rng.normal(0, 0.4, (n, 2))).clip(0, 1)
    return np.column_stack([*ids, rng.random((n, 2)), size]).astype(np.float32)


def edge_targets(seed, n, head, shapes, images=3):
    """Labels on, and a few floats beside, cell edges, half cells and the size thresholds."""
    rng = np.random.default_rng(seed)
    level = rng.integers(len(shapes), size=n)
    grids = np.array(shapes)[level, ::-1]
    table, masks = head.as_table()
    anchors = np.array([table[rng.choice(masks[i])] for i in level]).reshape(n, 2)
    anchors = anchors / np.array(head.strides)[level, None] / grids
    limit = getattr(head.rule, "anchor_t", 4.0)
    sizes = anchors * rng.choice([1 / limit, 1, 1, limit, 1.3], (n, 2))
    centres = rng.integers(2 * grids + 1) / (2 * grids)
    boxes = np.hstack([centres, sizes.clip(0, 1.9)]).astype(np.float32)
    nudged = (boxes.view(np.int32) + rng.integers(-2, 3, (n, 4), np.int32)).clip(0)
    targets = random_targets(seed, n, images)
    on_edge = rng.random((n, 4)) < 0.8
    targets[:, 2:] = np.where(on_edge, nudged.view(np.float32), targets[:, 2:])
    outside = rng.random((n, 2)) < 0.03
    targets[:, 2:4] = np.where(outside, rng.choice([-0.01, -0.004, 1.01], (n, 2)), targets[:, 2:4])
    return targets
