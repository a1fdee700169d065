"""encode, decode and activate."""

import math

import numpy as np
import pytest
import torch

from assign_core import (
    FCOS,
    DarknetBoxes,
    Head,
    InvalidInput,
    YoloV1Boxes,
    activate,
    assign,
    decode,
    encode,
)
from assign_core.arrays import like, to_numpy
from assign_core.presets import PRESETS
from tests.support import SHAPES, VECTORS, YOLOV5, load_vector, random_targets, vector_id

HEADS = {
    **PRESETS,
    "no root": Head.preset("yolov1", box_form=YoloV1Boxes(sqrt=False)),
    "centred": Head.preset("fcos", anchors_at="centre"),
    "rescue": YOLOV5.replace(rescue=True),
}
KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


@KINDS
@pytest.mark.parametrize("path", [p for p in VECTORS if "txywh_0" in np.load(p)], ids=vector_id)
def test_darknets_targets(path, kind):
    vector, head = load_vector(path)
    if head.anchors is not None:
        new_coords = '"new_coords":1' in str(vector["params"]).replace(" ", "")
        head = head.replace(box_form=DarknetBoxes(new_coords=new_coords))
    result = assign(
        kind(vector["targets"]), vector["shapes"], head, image_size=vector["image_size"]
    )
    for i, (level, codes) in enumerate(zip(result.numpy().levels, encode(result), strict=True)):
        ours = to_numpy(codes)[np.lexsort([level.a, level.src])]
        theirs = vector[f"txywh_{i}"][np.lexsort([vector[f"a_{i}"], vector[f"src_{i}"]])]
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)


@KINDS
@pytest.mark.parametrize("size", [(640, 640), (600, 1000)])
@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_decode_undoes_encode(head, size, kind):
    targets = random_targets(0, 200)
    targets[:3, 4:] = [(1e-45, 1e-45), (1e-45, 2), (2, 2)]
    result = assign(kind(targets), head.grids(size), head, image_size=size)
    assert sum(result.counts.positives) > 50
    codes = encode(result)
    for level, code, boxes in zip(result.levels, codes, decode(result, codes), strict=True):
        assert type(code) is type(boxes) is type(level.tbox)
        assert code.dtype == boxes.dtype == level.tbox.dtype
        assert np.isfinite(to_numpy(code)).all()
        np.testing.assert_allclose(boxes, targets[to_numpy(level.src), 2:], rtol=1e-5, atol=1e-6)


# A 64 x 32 px box, centred 2 px right of and 4 px below the point (320, 320).
BOX = np.array([[0, 0, 322 / 640, 324 / 640, 0.1, 0.05]], np.float32)
# preset: (level, a, gj, gi), the target there
BY_HAND = {
    "yolov1": ((0, 0, 5, 5), (2 / 64, 4 / 64, 0.1**0.5, 0.05**0.5)),
    "yolov3": ((1, 1, 20, 20), (2 / 16, 4 / 16, math.log(64 / 62), math.log(32 / 45))),
    "yolov5": ((1, 1, 20, 19), (18 / 16, 4 / 16, (64 / 62) ** 0.5 / 2, (32 / 45) ** 0.5 / 2)),
    "retinanet": ((0, 1, 40, 40), (2 / 56, 4 / 28, math.log(64 / 56), math.log(32 / 28))),
    "atss": ((0, 0, 40, 40), (10 * 2 / 64, 10 * 4 / 64, 0, 5 * math.log(32 / 64))),
    "fcos": ((0, 0, 40, 40), (30 / 8, 12 / 8, 34 / 8, 20 / 8)),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_by_hand(name):
    (i, *slot), expected = BY_HAND[name]
    result = assign(BOX, PRESETS[name].grids((640, 640)), PRESETS[name])
    here = (np.column_stack(result.levels[i][1:4]) == slot).all(1)
    np.testing.assert_allclose(encode(result)[i][here], [expected], atol=1e-5)


def test_by_hand_on_a_grid_that_does_not_divide_the_image():
    # Cells are 40 // 3 and 20 // 2 pixels apart, so the last point is (26, 10).
    head, box = Head([[(16, 16)]], [16], FCOS()), [0, 0, 27 / 40, 12 / 20, 10 / 40, 12 / 20]
    (codes,) = encode(assign([box], [(2, 3)], head, image_size=(20, 40)))
    np.testing.assert_allclose(codes * 16, [(26 - 22, 10 - 6, 32 - 26, 18 - 10)], atol=1e-5)


@KINDS
@pytest.mark.parametrize(
    ("name", "expected"),
    [  # for outputs of (-1000, 1000, -1000, 0), on each level
        ("yolov1", [(-1000, 1000, -1000, 0)]),
        ("yolov3", [(0, 1, -1000, 0)] * 3),
        ("yolov4", [(-0.1, 1.1, -1000, 0), (-0.05, 1.05, -1000, 0), (-0.025, 1.025, -1000, 0)]),
        ("yolov4-csp", [(-0.5, 1.5, 0, 0.5)] * 3),
        ("yolov5", [(-0.5, 1.5, 0, 0.5)] * 3),
        ("fcos", [(0, 1000, 0, 0)] * 5),
    ],
)
def test_activate(name, expected, kind):
    result = assign(kind(random_targets(0, 400)), PRESETS[name].grids((1280, 1280)), PRESETS[name])
    outputs = [kind(np.tile(np.float32([-1e3, 1e3, -1e3, 0]), (m, 1))) for m in result.counts[0]]
    for codes, wanted in zip(activate(result, outputs), expected, strict=True):
        np.testing.assert_allclose(codes[0], wanted, atol=1e-6)


def test_gradients_reach_half_precision_outputs():
    result = assign(BOX, SHAPES, YOLOV5)
    outputs = [torch.zeros(m, 4, dtype=torch.float16, requires_grad=True) for m in result.counts[0]]
    boxes = torch.cat(decode(result, activate(result, outputs)))
    (boxes - like(BOX[:, 2:], boxes)).abs().sum().backward()
    assert boxes.dtype == torch.float32
    assert all(output.grad.abs().max() > 0 for output in outputs)


@KINDS
@pytest.mark.parametrize("name", ["yolov3", "yolov5", "retinanet"])
def test_large_half_precision_codes_decode_to_finite_boxes(name, kind):
    result = assign(BOX, PRESETS[name].grids((640, 640)), PRESETS[name])
    codes = [kind(np.full((m, 4), 6e4, np.float16)) for m in result.counts.positives]
    assert np.isfinite(np.concatenate(decode(result, codes))).all()


def test_the_form_follows_the_rule_and_leaves_the_rows():
    plain, targets = Head.preset("yolov4", box_form=None), random_targets(1, 50)
    assert plain == plain.replace(box_form=DarknetBoxes((1, 1, 1))) != PRESETS["yolov4"]
    first, second = (assign(targets, SHAPES, head) for head in (plain, PRESETS["yolov4"]))
    assert first.buffer.tobytes() == second.buffer.tobytes()


def test_every_route_keeps_the_callers_form(any_assign):
    head = PRESETS["yolov4-csp"]
    ours, expected = (encode(call(BOX, SHAPES, head)) for call in (any_assign, assign))
    np.testing.assert_array_equal(np.concatenate(ours), np.concatenate(expected))


def test_refuses():
    with pytest.raises(InvalidInput, match="scale_x_y has 2 levels"):
        Head.preset("yolov4", box_form=DarknetBoxes((1, 2)))
    with pytest.raises(InvalidInput, match="box_form is 'log'"):
        Head.preset("yolov4", box_form="log")
    with pytest.raises(InvalidInput, match=r"image_size is 640; it must be \(height, width\)"):
        YOLOV5.grids(640)
    with pytest.raises(InvalidInput, match="the positives need"):
        decode(assign(BOX, SHAPES, YOLOV5), [np.zeros((1, 4))] * 3)
