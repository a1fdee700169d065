"""Switching real ultralytics models and training runs over."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from assign_core import InvalidInput
from assign_core.training import TaskAligned
from assign_core.training.ultralytics import probe, use_task_aligned
from benchmarks import peers  # noqa: F401

# isort: split
import ultralytics
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.utils import tal

pytestmark = pytest.mark.filterwarnings("error:use_task_aligned")


def network(name):
    model = YOLO(f"{name}.yaml").model
    model.args = get_cfg()
    return model


def assigners(model):
    both = hasattr(model.criterion, "one2one")
    losses = (model.criterion.one2many, model.criterion.one2one) if both else (model.criterion,)
    return [loss.assigner for loss in losses]


def holding(assigner):
    return SimpleNamespace(criterion=SimpleNamespace(assigner=assigner), init_criterion=None)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Eight noisy images with tinted rectangles; one has none."""
    root, rng = tmp_path_factory.mktemp("dataset"), np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for i in range(8):
        size = rng.uniform(0.03, 0.5, (2 * i, 2))
        centre = size / 2 + rng.random(size.shape) * (1 - size)
        classes, pixels = rng.integers(3, size=len(size)), rng.integers(128, size=(256, 256, 3))
        corners = (np.hstack([centre - size / 2, centre + size / 2]) * 256).astype(int)
        for cls, (x1, y1, x2, y2) in zip(classes, corners, strict=True):
            pixels[y1:y2, x1:x2, cls] |= 128
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"images/{i}.png")
        np.savetxt(root / f"labels/{i}.txt", np.column_stack([classes, centre, size]), "%g")
    (root / "data.yaml").write_text(f"path: {root}\ntrain: images\nval: images\nnames: [r, g, b]\n")
    return root / "data.yaml"


@pytest.mark.parametrize("device", ["cpu", pytest.param("0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "count"), [("yolov8n", 1), ("yolo26n", 2)])
def test_training_gives_the_same_losses(name, count, device, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)  # would download
    monkeypatch.setattr("ultralytics.utils.checks.AUTOINSTALL", False)

    def train(switch):
        torch.manual_seed(0)
        model, losses = YOLO(f"{name}.yaml"), []
        model.add_callback("on_train_batch_end", lambda t: losses.append(t.loss.item()))
        if switch:
            use_task_aligned(model)
        model.train(
            data=dataset,
            epochs=2,
            imgsz=256,
            batch=4,
            nbs=4,  # an optimizer step for every batch
            device=device,
            workers=0,
            amp=False,  # its check would download weights
            plots=False,
            val=False,
            project=tmp_path,
        )
        return losses, model.trainer

    (stock, _), (ours, trainer) = train(False), train(True)
    assert [type(x) for x in assigners(trainer.model)] == [TaskAligned] * count
    assert len(set(stock)) == 4
    assert ours[0] == pytest.approx(stock[0], rel=1e-6)
    # Later steps amplify the last bit of a weight, which follows the processor's vector width.
    assert ours == pytest.approx(stock, rel=1e-4 if device == "cpu" else 1e-2)
    # Checkpoints must load where this package is not installed.
    assert b"assign_core" not in trainer.last.read_bytes()


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n-p2", "yolov8n-p6", "yolov10n", "yolov8n-seg"])
def test_a_network_is_switched_at_once_and_keeps_its_settings(name):
    model = network(name)
    model.criterion = criterion = model.init_criterion()  # as after a resume
    before, state = assigners(model), torch.get_rng_state()
    use_task_aligned(torch.nn.DataParallel(model))
    use_task_aligned(model)  # a second time changes nothing
    assert model.criterion is criterion
    assert torch.equal(torch.get_rng_state(), state)
    for ours, theirs in zip(assigners(copy.deepcopy(model)), before, strict=True):
        assert type(ours) is TaskAligned
        for setting in ("topk", "topk2", "num_classes", "alpha", "beta", "stride", "eps"):
            assert getattr(ours, setting) == getattr(theirs, setting)


def test_the_callback_is_added_once_and_pickles():
    model = YOLO("yolov8n.yaml")
    before = len(model.callbacks["on_train_start"])
    use_task_aligned(model)
    use_task_aligned(model)
    (callback,) = pickle.loads(pickle.dumps(model.callbacks["on_train_start"][before:]))
    trainer = SimpleNamespace(model=torch.compile(network("yolov8n"), backend="eager"))
    callback(trainer)
    assert type(trainer.model._orig_mod.criterion.assigner) is TaskAligned


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("yolov8n-obb", "RotatedTaskAlignedAssigner"),
        ("yolo26n-pose", "PoseTaskAlignedAssigner"),
        ("yolo26n-seg", "SegTaskAlignedAssigner"),
        ("yolov8n-cls", "without a Task-Aligned assigner"),
        ("yoloe-11n", "by the first batch"),
    ],
)
def test_other_rules_are_left_alone_with_a_warning(name, reason):
    model = network(name)
    with pytest.warns(UserWarning, match=reason) as caught:
        use_task_aligned(model)
    assert [w.filename for w in caught if reason in str(w.message)] == [__file__]
    assert b"assign_core" not in pickle.dumps(model)


@pytest.mark.parametrize("stride", [[8, 16, 32], [4, 8, 16, 32, 64], [16, 32], [32], [8]])
@pytest.mark.parametrize("classes", [1, 2, 7, 80])
@pytest.mark.parametrize(("topk", "topk2"), [(10, None), (7, 1), (1, None), (13, None)])
def test_the_probe_accepts_the_matched_release(stride, classes, topk, topk2):
    model = holding(tal.TaskAlignedAssigner(topk, classes, 0.5, 6.0, stride, topk2=topk2))
    use_task_aligned(model)
    assert type(model.criterion.assigner) is TaskAligned


@pytest.mark.parametrize(
    "other",
    [{"stride": [1]}, {"stride": [8, 15]}, {"topk2": 7}, {"topk": 2}, {"eps": 1e-7}, {"beta": 5.9}],
    ids=str,
)
def test_a_release_with_another_rule_is_refused(other, monkeypatch):
    model = network("yolo26n")
    model.criterion = model.init_criterion()
    changed = tal.TaskAlignedAssigner(**{"topk": 7, "topk2": 1, "alpha": 0.5, **other})
    model.criterion.one2one.assigner.forward = changed.forward
    monkeypatch.setattr(ultralytics, "__version__", "8.9.1")
    with pytest.raises(InvalidInput, match=r"ultralytics 8\.9\.1 .* 8\.4\.190"):
        use_task_aligned(model)
    assert [type(x) for x in assigners(model)] == [tal.TaskAlignedAssigner] * 2


def test_the_probe_has_sides_that_only_newer_releases_raise():
    boxes = probe([8, 16, 32], 80)[4]
    sides = boxes[..., 2:] - boxes[..., :2]
    assert ((sides > 8) & (sides < 16)).sum() > 20


def test_wrong_arguments():
    with pytest.raises(InvalidInput, match="not str"):
        use_task_aligned("yolov8n.pt")
    with pytest.raises(InvalidInput, match="pass that object"):
        use_task_aligned(YOLO("yolov8n.yaml").model)
    with pytest.raises(InvalidInput, match=r"set model\.args"):
        use_task_aligned(ultralytics.nn.tasks.DetectionModel("yolov8n.yaml", verbose=False))
