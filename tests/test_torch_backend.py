"""What makes the torch backend fit for a GPU: few operations, one sync, and merged passes."""

import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from assign_core import Head, InvalidInput, Limits, assign
from assign_core.backends.torch_yolo import run_many
from assign_core.layout import layout_for
from tests.strategies import cases, yolo_heads
from tests.support import (
    SHAPES,
    VECTORS,
    YOLOV5,
    assert_same,
    load_vector,
    random_targets,
    vector_id,
)

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
# On CUDA each of these waits for the device.
SYNCING_CALLS = {"tolist", "item", "numpy", "cpu", "__bool__", "__int__", "__index__"}
SYNCING_OPERATIONS = {"nonzero", "_local_scalar_dense", "masked_select", "_unique2", "equal"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(args[1], list)
        if masked and any(x is not None and x.dtype == torch.bool for x in args[1]):
            name = "nonzero"
        self.count[name] += not function.is_view
        return function(*args, **kwargs or {})


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.count = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count[function.__name__] += 1
        return function(*args, **kwargs or {})


def cost(call):
    """(operations that are not views, host syncs)"""
    call()
    with Operations() as operations, Calls() as calls:
        call()
    syncs = sum(operations.count[name] for name in SYNCING_OPERATIONS)
    return operations.count.total(), syncs + sum(calls.count[name] for name in SYNCING_CALLS)


@pytest.mark.parametrize(
    ("head", "most"),
    [
        (YOLOV5, 75),
        (Head.preset("yolov5-p6"), 75),
        (Head.preset("yolov4"), 90),
        (YOLOV5.replace(collisions="best_fit", rescue=True), 140),
    ],
)
def test_a_pass_has_few_operations_and_one_sync(head, most):
    targets, shapes = random_targets(0, 100), head.grids((640, 640))
    operations, syncs = cost(lambda: assign(targets, shapes, head, backend="torch"))
    assert operations <= most
    assert syncs == 2  # the second makes NumPy of the result, which tensors do not need


def test_the_operations_of_a_pass_do_not_grow_with_its_batches():
    batch = random_targets(0, 100), layout_for(YOLOV5, SHAPES)
    few, many = (
        cost(lambda n=n: run_many([batch] * n, torch.device("cpu"), Limits())) for n in (2, 64)
    )
    assert few == many


@devices
@settings(max_examples=60)
@given(head=yolo_heads(), data=st.data())
def test_merged_batches_get_what_they_would_alone(device, head, data):
    table, masks = head.as_table()
    other = head.replace(rescue=not head.rescue, num_classes=3)
    if head.anchors is not None:
        fields = {"rule": type(head.rule)(), "collisions": head.collisions}
        other = Head.from_table(np.array(table) * 1.7, masks, head.strides, **fields)
    drawn = data.draw(st.lists(cases(st.sampled_from([head, other])), min_size=1, max_size=4))
    batches = [(targets, layout_for(h, shapes)) for targets, shapes, h in drawn]
    for result, case in zip(run_many(batches, torch.device(device), Limits()), drawn, strict=True):
        assert_same(result, assign(*case))


@devices
@pytest.mark.parametrize("collisions", ["keep", "first", "best_fit"])
def test_a_bad_batch_leaves_its_neighbours_alone(device, collisions):
    head = YOLOV5.replace(collisions=collisions)
    good, bad, large = random_targets(0, 30), random_targets(0, 30), random_targets(1, 400)
    bad[3, 0], bad[5, 2], bad[7, 0] = -(2**25), np.nan, 2**25
    batches = [(x, layout_for(head, SHAPES)) for x in (good, bad, good, large, good)]
    results = run_many(batches, torch.device(device), Limits(max_reply_bytes=48_000))
    assert [type(results[i]) for i in (1, 3)] == [InvalidInput] * 2
    assert "row 3" in str(results[1])
    assert "max_reply_bytes" in str(results[3])
    for result in results[::2]:
        assert_same(result, assign(good, SHAPES, head))


@pytest.mark.gpu
@pytest.mark.parametrize("path", VECTORS, ids=vector_id)
def test_cuda_equals_the_cpu_kernel(path):
    vector, head = load_vector(path)
    inputs = {"shapes": vector["shapes"], "head": head, "image_size": vector["image_size"]}
    result = assign(torch.from_numpy(vector["targets"]).cuda(), **inputs)
    assert result.levels[0].tbox.is_cuda
    assert_same(result, assign(vector["targets"], **inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("head", [YOLOV5, YOLOV5.replace(collisions="best_fit", rescue=True)])
def test_cuda_syncs_once(head):
    targets = torch.from_numpy(random_targets(0, 500)).cuda()
    assign(targets, SHAPES, head)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assign(targets, SHAPES, head).as_yolov5()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(caught) == 1
