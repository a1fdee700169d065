"""assign_core.training against the yolov5 package's own losses and models."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from assign_core import Head, assign
from assign_core.training import AssignCollate, BuildSegmentTargets, BuildTargets, DetectionLoss
from benchmarks.yolov5_models import HYP, ComputeLoss, ComputeSegmentLoss, yolov5_model
from tests.servers import wait_until
from tests.support import random_targets
from tests.test_training import never
from tests.training_inputs import assert_all_identical, predictions

SIDES = st.integers(1, 5).map(lambda cells: 64 * cells)
BATCHES = {"seed": st.integers(0, 10**6), "n": st.integers(0, 60), "size": st.tuples(SIDES, SIDES)}


@pytest.fixture(autouse=True)
def _one_thread():
    """With more, the original's objectness goal at a shared slot is a race."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def stand_in(head, classes=3, **hyp):
    """All that the original losses read from a model."""
    model = torch.nn.Linear(1, 1)
    anchors = torch.tensor(head.anchors) / torch.tensor(head.strides).view(-1, 1, 1)
    levels, count, _ = anchors.shape
    model.model = [SimpleNamespace(anchors=anchors, nl=levels, na=count, nc=classes, nm=4)]
    model.hyp = {**HYP, **hyp}
    return model


def targets_with_edges(seed, n, size):
    """A third of the centres lie on a cell's edge or middle, or one float beside it."""
    targets, rng = random_targets(seed, n), np.random.default_rng(seed)
    halves = np.float32(size[::-1]) / 4
    snapped = np.round(targets[::3, 2:4] * halves) / halves
    towards = snapped + rng.integers(-1, 2, snapped.shape).astype(np.float32)
    targets[::3, 2:4] = np.nextafter(snapped, towards)
    return torch.from_numpy(targets)


@pytest.mark.parametrize("name", ["yolov5", "yolov5-p6"])
@pytest.mark.parametrize("variant", ["detect", "segment", "segment with overlap"])
@settings(max_examples=30)
@given(**BATCHES, by_image=st.booleans())
def test_drop_ins_return_the_same_bits(name, variant, seed, n, size, by_image):
    head, targets = Head.preset(name), targets_with_edges(seed, n, size)
    if by_image:
        targets = targets[targets[:, 0].argsort()]
    if variant == "detect":
        original, ours = ComputeLoss(stand_in(head)), BuildTargets(head)
    else:
        original = ComputeSegmentLoss(stand_in(head), overlap="overlap" in variant)
        ours = BuildSegmentTargets(head, overlap=original.overlap)
    logits = predictions(size, head=head)
    expected = original.build_targets(logits, targets)
    assert_all_identical(ours(logits, targets), expected)
    assert_all_identical(ours(logits, (targets, assign(targets, logits, head))), expected)


@pytest.mark.parametrize(
    ("name", "classes", "hyp"),
    [
        ("yolov5", 80, {}),
        ("yolov5", 1, {}),
        ("yolov5-p6", 3, {"box": 0.03, "obj": 0.7, "cls": 0.3}),
        ("yolov5", 3, {"cls_pw": 0.6, "obj_pw": 1.3, "label_smoothing": 0.1}),
        ("yolov5", 3, {"fl_gamma": 1.5, "obj_pw": 0.9, "label_smoothing": 0.05}),
    ],
)
@settings(max_examples=15)
@given(**BATCHES)
def test_loss_and_gradients_match(name, classes, hyp, seed, n, size):
    head, targets = Head.preset(name), targets_with_edges(seed, n, size)
    targets[:, 1] %= classes
    logits = predictions(size, classes=classes, head=head)
    expected = ComputeLoss(stand_in(head, classes, **hyp))(logits, targets)
    actual = DetectionLoss(head, **hyp)(logits, assign(targets, logits, head))
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0)
    gradients = (torch.autograd.grad(loss, logits) for loss, _ in (actual, expected))
    for ours, theirs in zip(*gradients, strict=True):
        # Gradients are small numbers, so 1e-6 alone would pass too much.
        tolerance = min(1e-6, 1e-5 * theirs.abs().max().item())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def generated_batch(step):
    """Four pictures of rectangles. The size varies, and batch 7 has no labels."""
    height, width = [(64, 96), (96, 96), (96, 64)][step % 3]
    targets = random_targets(step, 0 if step == 7 else 24)
    images = torch.rand(4, 3, height, width, generator=torch.Generator().manual_seed(step)) / 4
    for image, colour, x, y, w, h in targets * (1, 1, width, height, width, height):
        rows = slice(max(int(y - h / 2), 0), int(y + h / 2) + 1)
        columns = slice(max(int(x - w / 2), 0), int(x + w / 2) + 1)
        images[int(image), int(colour), rows, columns] = 1
    return images, torch.from_numpy(targets)


def train_20_steps(*, drop_in=False, in_loader=None):
    model = yolov5_model("yolov5n", classes=3)
    head, compute_loss, collate = Head.from_model(model), ComputeLoss(model), generated_batch
    if drop_in:
        compute_loss.build_targets = BuildTargets(head)
    if in_loader:
        compute_loss.build_targets = BuildTargets(head, assign=never)
        collate = AssignCollate(collate, head, assign=in_loader)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    history = []
    for images, *_, last in DataLoader(range(20), None, collate_fn=collate, num_workers=2):
        loss, parts = compute_loss(model(images), last)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append((loss, parts))
    return history, list(model.parameters())


def test_yolov5n_trains_bit_identically_four_ways(server, client):
    stock = history, _ = train_20_steps()
    assert len({loss.item() for loss, _ in history if loss.isfinite()}) == 20
    assert_all_identical(train_20_steps(drop_in=True), stock)
    assert_all_identical(train_20_steps(in_loader=assign), stock)
    before = server.metric("labelassign_batches_total")
    assert_all_identical(train_20_steps(in_loader=client.assign), stock)
    wait_until(lambda: server.metric("labelassign_batches_total") == before + 20)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_segmentation_model_gets_the_same_loss(overlap):
    model = yolov5_model("segment/yolov5n-seg", classes=3)
    images, targets = generated_batch(1)
    targets = targets[targets[:, 0].argsort()]
    masks = torch.randint(5, (4, 24, 24)) if overlap else torch.randint(2, (len(targets), 24, 24))
    outputs, compute_loss = model(images), ComputeSegmentLoss(model, overlap=overlap)
    expected = compute_loss(outputs, targets, masks.float())
    assert expected[1].min() > 0

    head = Head.from_model(model)
    compute_loss.build_targets = BuildSegmentTargets(head, overlap=compute_loss.overlap)
    *_, result = AssignCollate(tuple, head)([images, targets])
    for labels in (targets, (targets, result)):
        assert_all_identical(compute_loss(outputs, labels, masks.float()), expected)
