"""The collate function and the drop-ins; tests/peers/test_training.py compares with YOLOv5."""

import io
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from assign_core import InvalidInput, SizeRatio
from assign_core.presets import PRESETS
from assign_core.training import (
    AssignCollate,
    BuildSegmentTargets,
    BuildTargets,
    DetectionLoss,
)
from tests.support import YOLOV5, assert_identical, assert_same, random_targets
from tests.training_inputs import (
    ONE_SLOT,
    SIZE,
    TARGETS,
    assert_all_identical,
    leaves,
    made_for,
    predictions,
)

SIZES = [(64, 64), (96, 160), (160, 96), (100, 75)]


def never(*_args, **_keywords):
    raise AssertionError("assigned again")


def numbered_batch(number):
    """Stands for a collate function. The last image has no labels, and batch 0 has none at all."""
    targets = torch.from_numpy(random_targets(number, 9 * number, images=3))
    return torch.zeros(4, 3, *SIZES[number % len(SIZES)]), targets, f"batch {number}"


def check_loader(collate, **options):
    loader = DataLoader(range(6), batch_size=None, collate_fn=collate, **options)
    batches = list(loader)
    assert [batch[2] for batch in batches] == [f"batch {number}" for number in range(6)]
    for images, targets, _, result in batches:
        size = tuple(images.shape[2:])
        assert_same(result, made_for(collate.head, size, targets))
        assert (result.head, result.image_size, result.batch_size) == (collate.head, size, 4)
    return batches


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_assign_each_batch_at_its_own_size(start):
    collate = AssignCollate(numbered_batch, YOLOV5)
    check_loader(collate, num_workers=1, multiprocessing_context=start)


def test_workers_can_use_the_service(client):
    collate = AssignCollate(numbered_batch, YOLOV5, assign=client.assign)
    check_loader(collate, num_workers=2, multiprocessing_context="fork")


@pytest.mark.parametrize("name", PRESETS)
def test_collate_serves_every_preset(name):
    check_loader(AssignCollate(numbered_batch, PRESETS[name]))


def test_a_result_crosses_to_another_process_as_one_tensor():
    tensors = []

    class Counting(ForkingPickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor | np.ndarray):
                tensors.append(value)
                return len(tensors)
            return None

    *_, result = AssignCollate(numbered_batch, YOLOV5)(5)
    assert len(result.levels) == 3  # views that were made must not travel
    Counting(io.BytesIO()).dump(result)
    assert [id(tensor) for tensor in tensors] == [id(result.buffer)]


def test_forked_workers_inherit_a_loaded_kernel():
    code = (
        "import sys; from assign_core import Head; from assign_core.training import AssignCollate\n"
        "AssignCollate(list, Head.preset('yolov5'), assign=print)\n"
        "assert 'numba' not in sys.modules\n"
        "AssignCollate(list, Head.preset('yolov5'))\n"
        "assert 'numba' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_torch_the_import_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import assign_core.training"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "assign_core.training needs torch, which comes with labelassign's 'torch' extra" in error


@pytest.mark.parametrize(
    "batch",
    [
        [torch.zeros(4, 3, *SIZE), TARGETS],
        ([torch.zeros(1, *SIZE)] * 4, TARGETS),
        (np.zeros((4, 3, *SIZE), np.uint8), TARGETS.numpy()),
        (torch.zeros(4, 12, *SIZE), TARGETS.tolist()),
    ],
)
def test_collate_takes_the_usual_kinds_of_batch(batch):
    images, targets, result = AssignCollate(lambda _: batch, YOLOV5)(None)
    assert images is batch[0]
    assert targets is batch[1]
    assert_same(result, made_for())


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"img": 0, "cls": 1}, "must return .images, targets"),
        (torch.zeros(4, 3, 8, 8), "must return .images, targets"),
        ((TARGETS, torch.zeros(4, 3, 8, 8)), "must be the images"),
        ((["a.jpg"] * 4, TARGETS), "must be the images"),
        ((torch.zeros(4, 64, 64, 3), TARGETS), "channels last"),
        (([torch.zeros(3, 64, 64), torch.zeros(3, 32, 64)], TARGETS), "one size"),
        ((torch.zeros(3, 3, 64, 64), TARGETS), "batch_size is 3"),
    ],
)
def test_collate_refuses_other_batches(batch, message):
    with pytest.raises(InvalidInput, match=message):
        AssignCollate(lambda _: batch, YOLOV5)(None)


def test_a_bad_label_in_a_worker_reaches_the_loop():
    collate = AssignCollate(lambda _: (torch.zeros(1, 3, 64, 64), [[0, 0, 32, 32, 9, 9]]), YOLOV5)
    loader = DataLoader([0], collate_fn=collate, num_workers=1, multiprocessing_context="fork")
    batches = iter(loader)
    with pytest.raises(InvalidInput, match="look like pixels"):
        next(batches)
    assert list(batches) == []  # and the worker ends


def test_the_drop_in_follows_each_calls_grids():
    build_targets = pickle.loads(pickle.dumps(BuildTargets(YOLOV5)))
    for size in SIZES:
        expected = made_for(size=size).as_yolov5()
        for targets in (TARGETS, TARGETS.numpy(), TARGETS.tolist()):
            assert_all_identical(build_targets(predictions(size), targets), expected)


def test_the_result_goes_to_the_predictions_device():
    elsewhere = [level.to("meta") for level in predictions()]
    for given in (TARGETS, made_for(), made_for().numpy()):
        assert {x.device.type for x in leaves(BuildTargets(YOLOV5)(elsewhere, given))} == {"meta"}


def segment_targets(head, **options):
    return BuildSegmentTargets(head, overlap=True, **options)


CONSUMERS = [BuildTargets, segment_targets, DetectionLoss]
STALE = {
    "other anchors": lambda: made_for(YOLOV5.replace(anchors=np.array(YOLOV5.anchors) * 1.01)),
    "the grids": lambda: made_for(size=SIZE[::-1]),
    "a head with rule": lambda: made_for(YOLOV5.replace(rule=SizeRatio(anchor_t=3))),
    "a head with collisions": lambda: made_for(YOLOV5.replace(collisions="first")),
    "a head with rescue": lambda: made_for(YOLOV5.replace(rescue=True)),
    "a head with strides": lambda: made_for(YOLOV5.replace(strides=(4, 8, 16)), (48, 64)),
    "5 images": lambda: made_for(images=5),
    "3 images": lambda: made_for(targets=TARGETS.clamp(max=2), images=3),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_fitting_result_is_used_as_it_is(consumer):
    expected = consumer(YOLOV5)(predictions(), TARGETS)
    use = consumer(YOLOV5.replace(num_classes=3), assign=never)
    for result in (made_for(), made_for(images=None).numpy()):
        result = pickle.loads(pickle.dumps(result))
        assert_all_identical(use(predictions(), (TARGETS, result)), expected)
        if consumer is not segment_targets:
            assert_all_identical(use(predictions(), result), expected)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_each_can_assign_through_the_service(consumer, client):
    calls = []

    def remote(*arguments):
        calls.append(arguments)
        return client.assign(*arguments)

    actual = consumer(YOLOV5, assign=remote)(predictions(), TARGETS)
    assert len(calls) == 1
    assert_all_identical(actual, consumer(YOLOV5)(predictions(), TARGETS))


@pytest.mark.parametrize("consumer", [BuildTargets, DetectionLoss])
@pytest.mark.parametrize("cause", STALE)
def test_a_stale_result_alone_is_an_error(consumer, cause):
    with pytest.raises(InvalidInput, match=f"made for {cause}"):
        consumer(YOLOV5)(predictions(), STALE[cause]())


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("cause", [*STALE, "39 labels"])
def test_a_stale_result_with_its_targets_is_replaced_with_one_warning(consumer, cause, caplog):
    stale = STALE[cause]() if cause in STALE else made_for(targets=TARGETS[1:])
    use = consumer(YOLOV5)
    outputs = [use(predictions(), (TARGETS, stale)) for _ in range(2)]
    (said,) = caplog.messages
    assert f"made for {cause}" in said
    assert_all_identical(outputs, [use(predictions(), TARGETS)] * 2)


def test_a_loader_s_result_is_held_to_the_loss_s_classes():
    build_targets = BuildTargets(YOLOV5.replace(num_classes=1))
    with pytest.raises(InvalidInput, match="num_classes is 1"):
        build_targets(predictions(), (TARGETS, made_for()))


def test_a_replaced_result_keeps_the_loaders_image_size():
    head, size = PRESETS["retinanet"], (100, 75)  # its grids suggest 104 x 80
    stale = made_for(head.replace(anchors=np.array(head.anchors) * 2), size)
    logits, criterion = predictions(size, head=head), DetectionLoss(head)
    expected = criterion(logits, made_for(head, size))
    assert_all_identical(criterion(logits, (TARGETS, stale)), expected)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_the_host_never_waits_for_a_gpu(consumer):
    """Fake CUDA tensors need no GPU, and raise when the host reads their values."""
    uploads = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func is torch.ops.aten._to_copy.default and args[0].device != result.device:
                uploads.append(kwargs.get("non_blocking"))
            return result

    use, shapes = consumer(YOLOV5), [level.shape for level in predictions()]
    given = TARGETS, made_for().numpy()
    with FakeTensorMode(allow_non_fake_inputs=True), Watch():
        outputs = use([torch.empty(shape, device="cuda") for shape in shapes], given)
        assert {x.device.type for x in leaves(outputs)} == {"cuda"}
    assert set(uploads) == {True}


def test_a_result_without_a_batch_size_is_checked_by_its_labels():
    with pytest.raises(InvalidInput, match="4 images, but the predictions are for 3"):
        DetectionLoss(YOLOV5)(predictions(images=3), made_for(images=None))


@pytest.mark.parametrize(("overlap", "numbers"), [(True, [1, 1, 2]), (False, [0, 1, 2])])
def test_segmentation_by_hand(overlap, numbers):
    # One label in image 0 and two in image 1, each with one positive.
    targets = torch.tensor([[image, 0, 0.25, 0.75, 0.5, 0.25] for image in (0, 1, 1)])
    build_targets = BuildSegmentTargets(ONE_SLOT, overlap=overlap)
    *_, (masks,), (xywhn,) = build_targets([torch.empty(2, 1, 2, 4, 6)], targets)
    assert masks.tolist() == numbers
    assert_identical(xywhn, targets[:, 2:])


def test_segmentation_needs_the_targets():
    with pytest.raises(InvalidInput, match=r"pass \(targets, result\)"):
        segment_targets(YOLOV5)(predictions(), made_for())


@pytest.mark.parametrize("make", [*CONSUMERS, lambda head: AssignCollate(list, head)])
def test_a_model_is_not_a_head(make):
    with pytest.raises(InvalidInput, match=r"Head\.from_model"):
        make(torch.nn.Identity())


@pytest.mark.gpu
def test_a_pinned_result_feeds_a_loss_on_the_gpu():
    collate, criterion = AssignCollate(numbered_batch, YOLOV5), DetectionLoss(YOLOV5)
    for images, targets, _, result in check_loader(collate, num_workers=1, pin_memory=True):
        assert result.buffer.is_pinned() or not len(result.buffer)
        logits = predictions(tuple(images.shape[2:]))
        on_gpu = [level.cuda() for level in logits]
        for given in (result, result.to("cuda", non_blocking=True), targets, targets.cuda()):
            actual = criterion(on_gpu, given)
            torch.testing.assert_close(actual, criterion(logits, targets), check_device=False)
