"""TaskAligned without its original; tests/peers/test_task_aligned.py compares the two."""

import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from assign_core import InvalidInput
from assign_core.training import task_aligned
from assign_core.training.task_aligned import TaskAligned, ciou
from benchmarks.task_aligned_inputs import anchor_centres, trained_like_inputs
from tests.support import assert_identical, random_targets

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SMALL = {"topk": 10, "num_classes": 3, "alpha": 0.5}


def strip(boxes, predicted, scores, classes=None):
    """One image that is one row of 8 px cells, centred at x = 4, 12, 20, ...

    Boxes are (x1, x2) and fill the row's height. Both classes have the same scores.
    """

    def xyxy(spans):
        return torch.tensor([[[x1, 0.0, x2, 8.0] for x1, x2 in spans]])

    return [
        torch.tensor(scores).view(1, -1, 1).repeat(1, 1, 2),
        xyxy(predicted),
        anchor_centres((8, 8 * len(scores)), [8]),
        torch.tensor(classes or [0] * len(boxes)).view(1, -1, 1).float(),
        xyxy(boxes),
        torch.ones(1, len(boxes), 1),
    ]


def owners(inputs, topk, stride=(8,), **keywords):
    """{anchor: label}"""
    found = TaskAligned(topk, 2, stride=stride, **keywords).positives(*inputs)
    return dict(zip(found.anchor.tolist(), found.gt_index.tolist(), strict=True))


def batch(seed=0, labels=40, size=(96, 160), **keywords):
    targets = random_targets(seed, labels)
    return list(trained_like_inputs(targets, 4, size, num_classes=3, seed=seed, **keywords))


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [
        ((0, 0, 4, 4), 1),
        ((1, 1, 3, 3), 4 / 16),  # same centre and shape: the plain IoU
        ((2, 0, 6, 4), 8 / 24 - 2**2 / (6**2 + 4**2)),
        ((8, 0, 12, 4), -(8**2) / (12**2 + 4**2)),
        ((0, 1, 4, 3), 0.5 - (v := 4 * (math.atan(2) / math.pi - 1 / 4) ** 2) * v / (0.5 + v)),
    ],
)
def test_ciou_with_a_square_of_side_4(predicted, expected):
    label, predicted = torch.tensor([(0.0, 0, 4, 4), predicted])[..., None]
    assert ciou(label, predicted).item() == pytest.approx(expected, abs=1e-6)


def test_five_outputs():
    # Every prediction is perfect, so the metric is the score. Anchor 3 is outside label 1, and
    # label 0 is padding. Weights are the metrics over the best one, 0.8.
    inputs = strip([(1, 2), (0, 24)], [(0, 24)] * 4, [0.4, 0.1, 0.8, 0.9], classes=[0, 1])
    inputs[5][0, 0] = 0
    cls, xyxy, scores, foreground, gt_index = TaskAligned(2, 2, stride=[8])(*inputs)
    assert foreground.tolist() == [[True, False, True, False]]
    assert gt_index.tolist() == cls.tolist() == [[1, 0, 1, 0]]
    assert xyxy.tolist() == [[[0, 0, 24, 8], [1, 0, 2, 8]] * 2]
    torch.testing.assert_close(scores, torch.tensor([[[0, 0.5], [0, 0], [0, 1], [0, 0]]]))


def test_the_best_weight_is_the_best_overlap():
    inputs = strip([(0, 16)], [(0, 16)] * 2, [0.25, 1.0])
    inputs[1][:] = torch.tensor([4, 2, 12, 6])  # a quarter of the label
    found = TaskAligned(2, 2, alpha=0.5, beta=1, stride=[8]).positives(*inputs)
    assert found.weight.tolist() == pytest.approx([0.125, 0.25])


@pytest.mark.parametrize(
    ("box", "stride", "anchors"),
    [
        ((4, 20), [8], [1]),  # centres on the edge are outside
        ((3.9, 20.1), [8], [0, 1, 2]),
        ((15, 17), [8], []),  # raised to 12..20
        ((15, 17), [8, 16, 32], [1, 2]),  # to 8..24
        ((15, 17), [8, 32], [0, 1, 2, 3]),
        ((-50, 5), [8], [0]),
        ((40, 90), [8], []),
        ((12, 12), [8], []),  # no area, no overlap
    ],
)
def test_candidates(box, stride, anchors):
    assert list(owners(strip([box], [box] * 4, [0.5] * 4), 4, stride)) == anchors


def test_a_contested_anchor_goes_to_the_best_overlap_even_without_a_claim():
    # Labels 0 and 1 both claim anchor 0, whose prediction is exactly label 2. That one claims only
    # anchor 1, for its score. The losers get nothing else, and label 2 ends with more than topk.
    inputs = strip([(0, 11), (0, 12), (0, 16)], [(0, 16)] * 2, [0.1, 0.9])
    assert owners(inputs, 1) == {0: 2, 1: 2}
    assert owners(inputs, 1, topk2=2) == {0: 2, 1: 2}
    assert owners(inputs, 2, topk2=1) == {1: 2}
    inputs[5][0, 1] = 0  # a single claim stands
    assert owners(inputs, 1) == {0: 0, 1: 2}


def test_ties_go_to_the_lower_anchor_and_the_lower_label():
    inputs = strip([(0, 400)] * 2, [(0, 400)] * 50, [0.5] * 50)
    assert owners(inputs, 3) == {0: 0, 1: 0, 2: 0}
    assert owners(inputs, 3, topk2=1) == {0: 0}


@pytest.mark.parametrize("topk2", [None, 1])
def test_rounding_does_not_split_a_tie(topk2):
    for end in np.linspace(250, 390, 60, dtype=np.float32):
        inputs = strip([(0, 400)], [(0, end)] * 50, [end / 400] * 50)
        assert list(owners(inputs, 37, alpha=0.7, topk2=topk2)) == list(range(topk2 or 37))


def test_anchors_with_a_zero_or_nan_metric_stay_background():
    predicted = [(0, 40), (90, 99), (0, 40), (math.nan, 40), (0, 40)]
    inputs = strip([(0, 40)], predicted, [0.5, 0.5, 0.0, 0.5, math.nan])
    assert owners(inputs, 5) == {0: 0}


def by_the_book(rule, scores, predicted, centres, classes, boxes, valid):
    """The six steps with a full labels-by-anchors table: {(image, anchor): (label, weight)}."""

    def top(metric, k):
        return (metric.neg().argsort(stable=True).argsort() < k) & (metric > 0)

    result = {}
    for i in range(len(scores) if boxes.shape[1] else 0):
        low, high = boxes[i, :, None].split(2, 2)
        middle, reach = (low + high) / 2, (high - low).clamp(min=rule.stride[:2][-1]) / 2
        inside = ((centres > middle - reach) & (centres < middle + reach)).all(2) & (valid[i] > 0)
        overlap = ciou(boxes[i].T[..., None], predicted[i].T[:, None].repeat(1, len(inside), 1))
        overlap = overlap.clamp(min=0) * inside
        metric = scores[i].T[classes[i, :, 0].long()] ** rule.alpha * overlap**rule.beta * inside
        claims = top(metric, rule.topk)
        best = torch.arange(len(inside))[:, None] == overlap.argmax(0)
        claims = claims.where(claims.sum(0) < 2, best)
        if rule.topk2 != rule.topk:
            claims = top(metric * claims, rule.topk2)
        scale = (overlap * claims).amax(1) / ((metric * claims).amax(1) + rule.eps)
        for label, a in claims.nonzero().tolist():
            result[i, a] = label, float(metric[label, a] * scale[label])
    return result


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    labels=st.integers(0, 60),
    size=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    strides=st.sampled_from([(8, 16, 32), (4, 8, 16, 32, 64), (16,), (32, 16, 8), (7, 7, 20)]),
    topk=st.sampled_from([1, 7, 10, 13, 16, 40]),
    topk2=st.sampled_from([None, 1, 3]),
    beta=st.sampled_from([1.0, 6.0]),
)
def test_equals_the_full_table(device, seed, labels, size, strides, topk, topk2, beta):
    inputs = batch(seed, labels, size, strides=strides)
    rule = TaskAligned(topk, 3, 0.5, beta, strides, topk2=topk2)
    expected = by_the_book(rule, *inputs)
    found = rule.positives(*(x.to(device) for x in inputs))
    places = list(zip(found.image.tolist(), found.anchor.tolist(), strict=True))
    assert places == sorted(expected)
    assert found.gt_index.tolist() == [expected[place][0] for place in places]
    assert found.weight.tolist() == pytest.approx([expected[x][1] for x in places], abs=1e-6)
    assert_identical(found.xyxy, inputs[4].to(device)[found.image, found.gt_index])


@pytest.mark.parametrize("device", DEVICES)
def test_ties_fall_the_same_way_whatever_the_device_or_chunk(device, monkeypatch):
    inputs = batch()
    inputs[0][:], inputs[1][:] = 0.5, torch.tensor([0, 0, 160, 96])
    expected = TaskAligned(**SMALL)(*inputs)
    monkeypatch.setattr(task_aligned, "CPU_PAIRS", 48)
    for ours, theirs in zip(
        TaskAligned(**SMALL)(*(x.to(device) for x in inputs)), expected, strict=True
    ):
        assert ours.device.type == device
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1e-6)


@pytest.mark.parametrize("topk2", [None, 1])
@pytest.mark.parametrize(("images", "padding", "background"), [(4, 0, 3), (4, 2, 0), (0, 0, 3)])
def test_no_labels(images, padding, background, topk2):
    scores, predicted, centres, *_ = batch()
    labels = (torch.zeros(images, padding, n) for n in (1, 4, 1))
    outputs = TaskAligned(**SMALL, topk2=topk2)(
        scores[:images], predicted[:images], centres, *labels
    )
    usual = TaskAligned(**SMALL)(*batch())
    for output, model, value in zip(outputs, usual, (background, 0, 0, 0, 0), strict=True):
        assert_identical(output, torch.full_like(model[:images], value))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_compute_in_float32(device, dtype):
    # Areas here overflow float16, and bfloat16 rounds neighbouring centres to one value.
    inputs = [x.to(device, dtype) for x in batch(size=(320, 2400))]
    rule = TaskAligned(10, 3)
    with torch.autocast(device, torch.bfloat16):
        found = rule.positives(*inputs)
    expected = by_the_book(rule, *(x.float().cpu() for x in inputs))
    assert found.weight.dtype == rule(*inputs)[2].dtype == dtype
    assert list(zip(found.image.tolist(), found.anchor.tolist(), strict=True)) == sorted(expected)
    weights = [expected[place][1] for place in sorted(expected)]
    assert found.weight.tolist() == pytest.approx(weights, abs=max(1e-6, torch.finfo(dtype).eps))


def test_strided_inputs_that_need_grad_are_left_unchanged():
    inputs, rule = batch(), pickle.loads(pickle.dumps(TaskAligned(**SMALL)))
    awkward = [x.mT.contiguous().mT.requires_grad_() for x in inputs]
    for ours, theirs in zip(rule(*awkward), rule(*inputs), strict=True):
        assert not ours.requires_grad
        assert_identical(ours, theirs)
        ours.zero_()  # the pose loss writes to its targets
    for after, before in zip(awkward, batch(), strict=True):
        assert_identical(after, before)


def first_label(value):
    return lambda x: torch.cat([torch.tensor(value).expand_as(x[:, :1]), x[:, 1:]], 1)


@pytest.mark.parametrize(
    ("argument", "change", "message"),
    [
        (0, lambda x: x.mT, r"pd_scores has shape \(4, 3, 315\); it must be \(B, A, num_classes\)"),
        (0, lambda x: x[..., :2], "num_classes = 3"),
        (0, lambda x: x.logit(), "sigmoid"),
        (1, lambda x: x[:2], "pd_bboxes has shape .* B = 4, A = 315"),
        (1, lambda x: x.to("meta"), "pd_bboxes is on meta and pd_scores on cpu"),
        (2, lambda x: x.flip(1), "x and y swapped"),
        (2, lambda x: x * math.nan, "finite"),
        (2, np.asarray, "anc_points is a ndarray"),
        (3, first_label(3.0), r"gt_labels\[0, 0\] is 3; .* from 0 to 2"),
        (3, first_label(-1.0), "is -1"),
        (3, first_label(0.5), "is 0.5"),
        (4, first_label([40.0, 40, 12, 12]), r"gt_bboxes\[0, 0\] is \(40, 40, 12, 12\).*xywh"),
        (4, first_label([0, 0, math.inf, 9]), "not a finite box"),
        (4, first_label([0, math.nan, 9, 9]), "not a finite box"),
        (4, lambda x: torch.cat([x, x[..., :1]], 2), r"must be \(B, M, 4\)"),
        (5, lambda x: x[..., 0], "mask_gt has shape"),
    ],
)
def test_bad_inputs(argument, change, message):
    inputs = batch()
    inputs[argument] = change(inputs[argument])
    with pytest.raises(InvalidInput, match=message):
        TaskAligned(**SMALL)(*inputs)


@pytest.mark.parametrize(
    "setting",
    [{"topk": 0}, {"topk2": 1.5}, {"num_classes": -1}, {"beta": -1}, {"stride": 8}, {"stride": []}],
)
def test_bad_settings(setting):
    with pytest.raises(InvalidInput, match=next(iter(setting))):
        TaskAligned(**setting)


class Watch(TorchDispatchMode):
    """Counts the operations that would wait for a GPU, and the bytes that all of them return."""

    syncs = bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_):
            self.syncs += any(x is not None and x.dtype == torch.bool for x in args[1])
        elif "output_size" not in (kwargs or {}):
            waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
            self.syncs += bool(waits & set(func.tags))
        if not func.is_view:
            self.bytes += sum(x.nbytes for x in tree_leaves(result) if torch.is_tensor(x))
        return result


@pytest.mark.parametrize(("topk2", "expected"), [(None, 5), (1, 6)])
@pytest.mark.parametrize("labels", [3, 2000])
def test_host_syncs(labels, topk2, expected, monkeypatch):
    inputs, watch = batch(labels=labels, size=(640, 640)), Watch()
    for name in ("tolist", "numpy", "cpu"):  # on the CPU these never reach the dispatcher

        def counted(*args, method=getattr(torch.Tensor, name), **keywords):  # noqa: B008
            watch.syncs += 1
            return method(*args, **keywords)

        monkeypatch.setattr(torch.Tensor, name, counted)
    with watch:
        TaskAligned(**SMALL, topk2=topk2)(*inputs)
    assert watch.syncs == expected


@pytest.mark.gpu
def test_host_syncs_on_a_gpu():
    inputs, rule = [x.cuda() for x in batch(labels=2000)], TaskAligned(**SMALL, topk2=1)
    rule(*inputs)  # the first call with a grid uploads it
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            rule(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 0 < sum("called a synchronizing" in str(w.message) for w in caught) <= 6


def test_memory_does_not_depend_on_the_most_crowded_image():
    def allocated(images):
        targets = random_targets(0, 800, images)
        inputs = trained_like_inputs(targets, 16, (320, 320), num_classes=3)
        with Watch() as watch:
            TaskAligned(**SMALL)(*inputs)
        return watch.bytes

    assert allocated(images=1) < 1.05 * allocated(images=16)
