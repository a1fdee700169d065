"""The input rules, which must be the same by every route."""

import tracemalloc

import numpy as np
import pytest
import torch

from assign_core import CenterCell, Head, InvalidInput, Limits, ShapeIoU, SizeRatio, assign
from assign_core.backends import torch_yolo
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

GOOD = [0, 0, 0.503, 0.503, 0.05, 0.05]
THREE_CLASSES = YOLOV5.replace(num_classes=3)


@pytest.mark.parametrize("targets", [[], np.empty(0), np.empty((0, 6)), torch.empty(0)])
def test_no_labels_give_typed_empty_arrays(any_assign, targets):
    result = any_assign(targets, SHAPES, YOLOV5)
    assert [len(tbox) for tbox in result.as_yolov5()[1]] == [0, 0, 0]
    assert [len(level.anch) for level in result.to("cpu").levels] == [0, 0, 0]
    for level in result.numpy().levels:
        assert [(x.shape, x.dtype) for x in level] == [((0,), np.int64)] * 6 + [
            ((0, 4), np.float32),
            ((0, 2), np.float32),
        ]


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).double().T.contiguous().T,
        lambda x: torch.tensor(x).bfloat16(),
    ],
)
def test_other_forms_are_converted_and_left_unchanged(any_assign, convert):
    exact = torch.tensor(random_targets(0, 50)).bfloat16().float().numpy()  # in every dtype
    given = convert(exact.copy())
    result = any_assign(given, SHAPES, YOLOV5)
    assert_same(result, assign(exact, SHAPES, YOLOV5))
    assert isinstance(result.unmatched, torch.Tensor) == isinstance(given, torch.Tensor)
    assert (given if isinstance(given, list) else given.tolist()) == exact.tolist()


def test_the_ends_of_each_range_are_accepted(any_assign):
    targets = [[2**24, 2**24, -0.01, 1.01, 0.05, 0.05], [0, 0, 1.01, -0.01, 2, 0]]
    level = any_assign(targets, SHAPES, YOLOV5).levels[0]
    assert (level.b[0], level.tcls[0], level.gj[0], level.gi[0]) == (2**24, 2**24, 79, 0)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, -1, r"\(image\) is -1.0: .*negative"),
        (0, 0.5, r"\(image\) is 0.5: not a whole number"),
        (0, 4, r"\(image\) is 4.0: batch_size is 4"),
        (0, 2**24 + 1, r"\(image\) is 16777217.0: past the limit"),
        (1, 3, r"\(class\) is 3.0: num_classes is 3"),
        (1, -1, r"\(class\) is -1.0"),
        (1, 1.7, r"\(class\) is 1.7: not a whole number"),
        (1, 1 + 1e-9, r"\(class\) is 1.000000001: not a whole number"),
        (2, np.nan, r"\(cx\) is nan: not a finite"),
        (2, 1.5, r"\(cx\) is 1.5: .*off the image"),
        (2, 320, r"\(cx\) is 320.0: .*pixels"),
        (3, -0.0101, r"\(cy\) is -0.0101"),
        (3, 1.0101, r"\(cy\) is 1.0101"),
        (4, -0.05, r"\(w\) is -0.05: a negative size"),
        (4, 2.001, r"\(w\) is 2.001: .*pixels"),
        (5, np.inf, r"\(h\) is inf: not a finite"),
    ],
)
def test_a_bad_value_is_named(any_assign, column, value, message):
    targets = np.array([GOOD] * 40)
    targets[37, column] = value
    with pytest.raises(InvalidInput, match=f"row 37, column {column} {message}"):
        any_assign(targets, SHAPES, THREE_CLASSES.replace(collisions="best_fit"), batch_size=4)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([GOOD[1:]], "image column missing"),
        (GOOD, r"shape \(6,\)"),
        ([GOOD, GOOD[1:]], "array of numbers"),
        ([["0"] * 6], "real numbers"),
        (np.ones((1, 6), complex), "real numbers"),
        (None, "shape"),
    ],
)
def test_targets_of_another_form_are_refused(any_assign, targets, message):
    with pytest.raises(InvalidInput, match=message):
        any_assign(targets, SHAPES, YOLOV5)


def test_shapes_may_be_predictions_or_their_shapes(any_assign):
    predictions = [torch.empty(2, 3, h, w, 8) for h, w in [(48, 80), (24, 40), (12, 20)]]
    sizes = [p.shape for p in predictions]
    for shapes in (predictions, sizes, [p.numpy() for p in predictions], torch.tensor(sizes)):
        result = any_assign([GOOD], shapes, YOLOV5)
        assert (result.shapes, result.batch_size) == (((48, 80), (24, 40), (12, 20)), 2)
    with pytest.raises(InvalidInput, match="batch_size is 2"):
        any_assign([[2, *GOOD[1:]]], predictions, YOLOV5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": SHAPES[:2]}, "2 levels, but the head has 3"),
        ({"shapes": SHAPES[::-1]}, "order of the strides"),
        ({"shapes": [(80, 80), (40, 81), (20, 20)]}, "order of the strides"),
        ({"shapes": [(80, 80), (40, 40), (20, 0)]}, "positive"),
        ({"shapes": [(80.5, 80), (40, 40), (20, 20)]}, "whole number"),
        ({"shapes": [(16385, 80), (40, 40), (20, 20)]}, "limit of 16,384"),
        ({"shapes": [80, 40, 20]}, r"\(height, width\)"),
        ({"shapes": [(1, 255, *shape) for shape in SHAPES]}, r"\(B, A, H, W, C\)"),
        ({"shapes": [(1, 4, *shape, 85) for shape in SHAPES]}, "3 anchors"),
        ({"image_size": 640}, r"\(height, width\)"),
        ({"image_size": (640, 0)}, "positive"),
        ({"batch_size": 0}, "positive"),
        ({"head": "yolov5"}, "Head.preset"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        assign(**{"targets": [GOOD], "shapes": SHAPES, "head": YOLOV5} | arguments)


ONE = [[(10, 10)]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Head(ONE, [8, 16]), "1 levels, but strides has 2"),
        (lambda: Head([[(10, 0)]], [8]), "positive"),
        (lambda: Head([[(10, np.nan)]], [8]), "nan"),
        (lambda: Head([[10, 13, 16, 30]], [8]), "pair"),
        (lambda: Head([[(10, (1, 2))]], [8]), "anchors"),
        (lambda: Head([[]], [8]), "positive"),
        (lambda: Head(ONE, [-8]), "positive"),
        (lambda: Head(ONE * 9, [8] * 9), "limit of 8"),
        (lambda: Head([ONE[0] * 65], [8]), "limit of 64"),
        (lambda: Head(ONE, [8], SizeRatio), "rule"),
        (lambda: Head(None, [8]), "needs anchors"),
        (lambda: Head(ONE, [8], CenterCell()), "anchors=None"),
        (lambda: Head(ONE, [8], collisions="best"), "best_fit"),
        (lambda: Head(ONE, [8], num_classes=0), "num_classes"),
        (lambda: Head.from_table(ONE[0], [(1,)], [8], ShapeIoU()), r"masks\[0\]"),
        (lambda: Head.from_table(ONE[0], [(0, 0)], [8], ShapeIoU()), "different"),
        (lambda: Head.preset("yolov9"), "yolov5-p6"),
        (lambda: SizeRatio(anchor_t=np.nan), "anchor_t"),
        (lambda: SizeRatio(reach=1.5), "reach"),
        (lambda: ShapeIoU(-0.1), "iou_thresh"),
    ],
)
def test_bad_heads(build, message):
    with pytest.raises(InvalidInput, match=message):
        build()


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_limits_are_inclusive(backend):
    def call(**limits):
        return assign([GOOD] * 10, SHAPES, YOLOV5, backend=backend, limits=Limits(**limits))

    assert sum(call(max_labels=10, max_reply_bytes=210 * 48).counts.positives) == 210
    with pytest.raises(InvalidInput, match="limit of 9 "):
        call(max_labels=9)
    with pytest.raises(InvalidInput, match="max_reply_bytes"):
        call(max_reply_bytes=210 * 48 - 1)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_the_limit_counts_rows_before_collisions_are_settled(backend):
    def call(rows):
        head, limits = YOLOV5.replace(collisions="first"), Limits(max_reply_bytes=rows * 48)
        return assign([GOOD] * 10, SHAPES, head, backend=backend, limits=limits)

    assert call(210).counts.positives == [9, 9, 3]
    with pytest.raises(InvalidInput, match="210 rows"):
        call(209)


def test_the_torch_backend_counts_a_large_batch_in_parts_before_it_refuses(monkeypatch):
    sizes, whole = [], torch_yolo._Pass
    monkeypatch.setattr(torch_yolo, "HOST_PAIRS", 9 * 16)
    monkeypatch.setattr(
        torch_yolo, "_Pass", lambda x, *rest: sizes.append(len(x)) or whole(x, *rest)
    )
    with pytest.raises(InvalidInput, match="420 rows"):
        assign([GOOD] * 20, SHAPES, YOLOV5, backend="torch", limits=Limits(max_reply_bytes=48))
    assert max(sizes) == 2
    assert_same(*(assign([GOOD] * 20, SHAPES, YOLOV5, backend=x) for x in ("torch", "numba")))


@pytest.mark.parametrize("value", [None, 0, 1.5, float("inf")])
def test_a_limit_must_be_a_count(value):
    with pytest.raises(InvalidInput, match="max_reply_bytes is"):
        Limits(max_reply_bytes=value)


@pytest.mark.parametrize("preset", ["yolov3", "atss"])
def test_an_image_size_of_width_and_height_is_refused(any_assign, preset):
    head = Head.preset(preset)
    with pytest.raises(InvalidInput, match=r"must be \(height, width\)"):
        any_assign([GOOD], head.grids((800, 1333)), head, image_size=(1333, 800))


def peak_bytes(call):
    call()
    tracemalloc.start()  # Numba's allocator reports to it too
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_reply_is_refused_before_it_is_allocated():
    head, targets = Head([[(32, 32)] * 64], [8]), np.tile(np.float32(GOOD), (100_000, 1))

    def call():
        with pytest.raises(InvalidInput, match="limit of 512 MiB"):
            assign(targets, [(80, 80)], head)

    assert peak_bytes(call)[1] < 10 * 2**20


@pytest.mark.parametrize("options", [{}, {"collisions": "best_fit", "rescue": True}])
def test_a_call_needs_at_most_twice_its_output_whatever_the_grid(options):
    head, targets = YOLOV5.replace(**options), random_targets(0, 5000, images=64)
    for side in (640, 16384 * 8):
        targets[:, 4:] *= 640 / side
        shapes = head.grids((side, side))
        result, peak = peak_bytes(lambda: assign(targets, shapes, head))  # noqa: B023
        assert result.buffer.nbytes < peak < 2 * result.buffer.nbytes
