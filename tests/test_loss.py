"""DetectionLoss by hand; tests/peers/test_training.py compares it with ComputeLoss."""

import math

import pytest
import torch

from assign_core import Assignment, InvalidInput, assign
from assign_core.presets import PRESETS
from assign_core.result import Counts
from assign_core.training import DetectionLoss
from assign_core.training.loss import complete_iou
from tests.support import YOLOV5
from tests.training_inputs import ONE_SLOT, TARGETS, assert_all_identical, made_for, predictions

ONE_OF_EACH_FORM = ["yolov1", "yolov4", "yolov4-csp", "yolov5", "retinanet", "atss", "fcos"]
ON_ITS_ANCHOR = torch.tensor([[0, 1, 0.25, 0.25, 0.5, 0.5]])  # fills the first of 2 x 2 cells


def test_complete_iou_by_hand():
    a = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 2]])
    b = torch.tensor([[0.0, 0, 2, 2], [1, 0, 2, 2], [0, 0, 2, 1]])
    aspect = (2 / math.pi * (math.atan(2) - math.atan(1))) ** 2
    # The same box; shifted, in a hull of 3 x 2; half as high.
    expected = [1, 1 / 3 - 1 / 13, 1 / 2 - aspect**2 / (1 / 2 + aspect)]
    assert complete_iou(a, b).tolist() == pytest.approx(expected, abs=1e-6)


def test_loss_by_hand():
    # Zero logits predict the anchor, mid-cell, and a half for every probability.
    logits = torch.zeros(2, 1, 2, 2, 7, requires_grad=True)
    loss, parts = DetectionLoss(ONE_SLOT)([logits], ON_ITS_ANCHOR)
    assert parts.tolist() == pytest.approx([0, 4 * math.log(2), 0.5 * math.log(2)], abs=1e-6)
    assert loss.tolist() == pytest.approx([2 * 4.5 * math.log(2)])
    loss.backward()
    assert logits.grad[..., 4].flatten().sign().tolist() == [-1] + [1] * 7
    assert logits.grad[0, 0, 0, 0, 5:].sign().tolist() == [1, -1]


def test_label_smoothing_moves_both_class_goals():
    logits = torch.zeros(1, 1, 2, 2, 7, requires_grad=True)
    DetectionLoss(ONE_SLOT, cls=2, label_smoothing=0.2)([logits], ON_ITS_ANCHOR)[0].backward()
    assert logits.grad[0, 0, 0, 0, 5:].tolist() == pytest.approx([0.5 - 0.1, 0.5 - 0.9])


def test_the_last_label_in_a_slot_sets_its_objectness_goal():
    halved = ON_ITS_ANCHOR * torch.tensor([1, 1, 1, 1, 0.5, 0.5])  # a CIoU of 1/4
    for labels, goal in ((ON_ITS_ANCHOR, halved), 1 / 4), ((halved, ON_ITS_ANCHOR), 1):
        logits = torch.zeros(1, 1, 2, 2, 7, requires_grad=True)
        DetectionLoss(ONE_SLOT)([logits], torch.cat(labels))[0].backward()
        assert logits.grad[0, 0, 0, 0, 4].item() == pytest.approx(0.5 - goal, abs=1e-6)


def test_an_ignored_slot_is_left_out_of_the_objectness():
    plain = assign(ON_ITS_ANCHOR, [(2, 2)], ONE_SLOT)
    buffer = torch.cat([plain.buffer, torch.tensor([0, 0, 1, 0])])  # b, a, gj, gi
    result = Assignment(plain.layout, Counts([1], [1], 0, 1), buffer)
    logits = torch.zeros(1, 1, 2, 2, 7, requires_grad=True)
    loss, parts = DetectionLoss(ONE_SLOT, balance=[1])([logits], result)
    loss.backward()
    assert parts[1].item() == pytest.approx(math.log(2))
    assert logits.grad[..., 4].flatten().sign().tolist() == [-1, 1, 0, 1]


@pytest.mark.parametrize("name", ONE_OF_EACH_FORM)
def test_the_loss_can_learn_the_boxes_of_every_form(name):
    head = PRESETS[name]
    result = made_for(head, (256, 256), [[0, 1, 0.44, 0.57, 0.3, 0.36]], images=1)
    criterion = DetectionLoss(head, box=1)
    # FCOS's distances pass a ReLU, so they must start well above 0.
    logits = [torch.full_like(x, 1.0).requires_grad_() for x in predictions((256, 256), 1, 3, head)]
    optimizer = torch.optim.Adam(logits, lr=0.2, betas=(0.5, 0.9))
    history = []
    for _ in range(70):
        optimizer.param_groups[0]["lr"] *= 0.97
        optimizer.zero_grad()
        loss, parts = criterion(logits, result)
        loss.backward()
        optimizer.step()
        history.append(parts)
    assert (history[-1] < history[0] * torch.tensor([0.2, 0.5, 0.5])).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_predictions_are_scored_in_float32(dtype):
    halves = [level.to(dtype) for level in predictions()]
    criterion = DetectionLoss(YOLOV5)
    with torch.autocast("cpu", dtype):
        actual = criterion(halves, TARGETS)
    assert_all_identical(actual, criterion([level.float() for level in halves], TARGETS))


@pytest.mark.parametrize("name", ONE_OF_EACH_FORM)
@pytest.mark.parametrize(("scale", "fl_gamma"), [(10, 0.5), (40, 0.5), (1000, 0), (1000, 0.5)])
def test_wild_predictions_give_finite_gradients(name, scale, fl_gamma):
    logits = [level * scale for level in predictions(head=PRESETS[name])]
    loss, _ = DetectionLoss(PRESETS[name], fl_gamma=fl_gamma)(logits, TARGETS)
    assert all(x.isfinite().all() for x in (loss, *torch.autograd.grad(loss, logits)))


@pytest.mark.parametrize("name", ONE_OF_EACH_FORM)
def test_outputs_of_zero_give_modest_gradients(name):
    logits = [level * 0 for level in predictions(head=PRESETS[name])]
    loss, _ = DetectionLoss(PRESETS[name])(logits, TARGETS)
    assert all(gradient.abs().max() < 100 for gradient in torch.autograd.grad(loss, logits))


def test_predictions_need_not_be_contiguous():
    strided = [level.movedim(4, 2).contiguous().movedim(2, 4) for level in predictions()]
    criterion = DetectionLoss(YOLOV5)
    assert_all_identical(criterion(strided, TARGETS), criterion(predictions(), TARGETS))


@pytest.mark.parametrize(
    ("head", "logits", "message"),
    [
        (YOLOV5, predictions(classes=2), "has class 2, but the predictions have 2 classes"),
        (YOLOV5, predictions(classes=-1), "5 . classes"),
        (YOLOV5, [level.flatten(1, 2) for level in predictions()], "5 . classes"),
        (YOLOV5, predictions()[:2], "2 levels"),
        (PRESETS["yolov1"], [torch.zeros(4, 2, 2, 2, 8)], "2 boxes a cell"),
        (YOLOV5.replace(num_classes=4), predictions(), "num_classes is 4"),
    ],
)
def test_loss_refuses_predictions_of_another_model(head, logits, message):
    with pytest.raises(InvalidInput, match=message):
        DetectionLoss(head)(logits, made_for())


@pytest.mark.parametrize(
    "setting",
    [{"box": -1}, {"obj": math.nan}, {"label_smoothing": 2}, {"balance": [1, 1]}, {"balance": 1}],
)
def test_loss_refuses_bad_settings(setting):
    with pytest.raises(InvalidInput, match=next(iter(setting))):
        DetectionLoss(YOLOV5, **setting)
