"""TaskAligned against ultralytics' TaskAlignedAssigner, call by call."""

import inspect
from functools import cache, partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from assign_core.training import TaskAligned
from benchmarks import peers  # noqa: F401
from benchmarks.task_aligned import peak_bytes
from benchmarks.task_aligned_inputs import padded_labels, trained_like_inputs
from benchmarks.workloads import batches
from tests.support import DATA, needs_data, random_targets

# isort: split
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.tal import TaskAlignedAssigner

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ONE_TO_MANY = {"topk": 10, "alpha": 0.5}
ONE_TO_ONE = {"topk": 7, "alpha": 0.5, "topk2": 1}


def assert_same_targets(ours, theirs):
    """All five outputs, but for the original's foreground anchors of weight 0."""
    torch.testing.assert_close(ours[2], theirs[2], rtol=0, atol=1e-6)
    assert torch.equal(ours[2] > 0, theirs[2] > 0)
    compared = ~theirs[3] | (theirs[2].amax(2) > 0)
    for i in (0, 1, 3, 4):
        torch.testing.assert_close(ours[i][compared], theirs[i][compared], rtol=0, atol=0)


def compare(inputs, **keywords):
    ours = TaskAligned(**keywords)(*inputs)
    assert_same_targets(ours, TaskAlignedAssigner(**keywords)(*inputs))
    assert ours[3].any()


@cache
def fresh_predictions(name):
    """(scores, boxes, centres) as an untrained network's loss passes them, for one image."""
    torch.manual_seed(0)
    model = DetectionModel(f"{name}.yaml", verbose=False)
    model.args = get_cfg()
    model.criterion, calls = model.init_criterion(), []
    assigner = getattr(model.criterion, "one2many", model.criterion).assigner
    assigner.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))
    labels = {"batch_idx": torch.zeros(0), "cls": torch.zeros(0, 1), "bboxes": torch.zeros(0, 4)}
    with torch.no_grad():
        model({"img": torch.rand(1, 3, 640, 640), **labels})
    return calls[0][:3]


def test_same_arguments_and_defaults():
    for name in ("__init__", "forward"):
        ours, theirs = (
            [(p.name, p.default) for p in parameters.values() if p.kind != p.VAR_KEYWORD]
            for cls in (TaskAligned, TaskAlignedAssigner)
            for parameters in [inspect.signature(getattr(cls, name)).parameters]
        )
        assert ours == theirs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("data", [None, pytest.param(DATA, marks=needs_data, id="real")])
@pytest.mark.parametrize("predictions", ["yolov8n", "yolo26n", "trained-like"])
@pytest.mark.parametrize("workload", ["sparse", "mosaic", "dense"])
def test_workloads(workload, predictions, data, device):
    targets = batches(workload, data)[0][0]
    targets = targets[targets[:, 0] < 6]
    if predictions == "trained-like":
        inputs = trained_like_inputs(targets, 6)
    else:
        scores, boxes, centres = fresh_predictions(predictions)
        labels = padded_labels(targets, 6, (640, 640))
        inputs = scores.expand(6, -1, -1), boxes.expand(6, -1, -1), centres, *labels
    for keywords in (ONE_TO_MANY, ONE_TO_ONE):
        compare([x.to(device) for x in inputs], **keywords)


@settings(max_examples=100)
@given(
    seed=st.integers(0, 10**6),
    labels=st.integers(1, 60),
    size=st.tuples(st.integers(32, 256), st.integers(32, 256)),
    stride=st.sampled_from([[8, 16, 32], [4, 8, 16, 32], [8, 16, 32, 64], [16, 32], [16]]),
    keywords=st.sampled_from(
        [{}, ONE_TO_MANY, ONE_TO_ONE, {"topk": 1}, {"topk": 24, "beta": 2.0, "eps": 0.01}]
    ),
    whole_pixels=st.booleans(),
)
def test_other_grids_and_settings(seed, labels, size, stride, keywords, whole_pixels):
    inputs = list(trained_like_inputs(random_targets(seed, labels), 4, size, stride, 3, seed))
    if whole_pixels:  # puts centres on edges
        inputs[4] = inputs[4].round()
    # Enough anchors in front, outside every box, take up the original's zero-weight fillers.
    decoys = [torch.nn.functional.pad(x, (0, 0, 2000, 0), value=-999) for x in inputs[:3]]
    keywords = {"num_classes": 3, "stride": stride, **keywords}
    theirs = TaskAlignedAssigner(**keywords)(decoys[0].clamp(min=0), *decoys[1:], *inputs[3:])
    assert_same_targets(TaskAligned(**keywords)(*inputs), [x[:, 2000:] for x in theirs])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision(dtype, autocast, device):
    """As the loss calls it: scores and centres in half precision, boxes in float32."""
    inputs = [x.to(device) for x in trained_like_inputs(random_targets(0, 60), 4, (384, 1280))]
    inputs[0], inputs[2] = inputs[0].to(dtype), inputs[2].to(dtype)
    with torch.autocast(device, dtype, enabled=autocast):
        compare(inputs, **ONE_TO_MANY)


def test_no_labels_gives_the_same_values():
    inputs = trained_like_inputs(random_targets(0, 0), 4, (64, 96))
    for ours, theirs in zip(TaskAligned()(*inputs), TaskAlignedAssigner()(*inputs), strict=True):
        torch.testing.assert_close(ours, theirs, check_dtype=False)


@pytest.mark.gpu
def test_a_tenth_of_the_gpu_memory_on_dense_labels():
    arrays, images = batches("dense", DATA)
    inputs = [x.cuda() for x in trained_like_inputs(arrays[0], images, num_classes=10)]
    ours, theirs = (
        peak_bytes(partial(cls(num_classes=10, **ONE_TO_MANY), *inputs), inputs[0].device)
        for cls in (TaskAligned, TaskAlignedAssigner)
    )
    assert ours < theirs / 10
