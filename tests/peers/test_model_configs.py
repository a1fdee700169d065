"""Head.from_file and Head.from_model against models that YOLOv5 builds."""

import benchmarks.peers  # noqa: F401  # isort: skip

from pathlib import Path

import pytest
import torch
import yaml
import yolov5
from yolov5.models.yolo import DetectionModel
from yolov5.utils.loss import ComputeLoss

from assign_core import Head, InvalidInput, SizeRatio, assign
from tests.support import assert_identical, random_targets

MODELS = Path(yolov5.__file__).parent / "models"
HYP = MODELS.parent / "data/hyps/hyp.scratch-low.yaml"


def thin(name, **changes):
    return yaml.safe_load((MODELS / name).read_text()) | {"width_multiple": 0.125} | changes


@pytest.mark.parametrize(
    "name",
    [
        "yolov5n.yaml",
        "segment/yolov5n-seg.yaml",
        *(f"hub/yolov3-{kind}.yaml" for kind in ("spp", "tiny")),
        *(
            f"hub/yolov5{kind}.yaml"
            for kind in ("n6", "-bifpn", "-fpn", "s-ghost", "s-transformer")
        ),
    ],
)
def test_a_file_gives_its_models_head(name):
    model = DetectionModel(thin(name))
    assert Head.from_file(MODELS / name, HYP) == Head.from_model(model).replace(num_classes=None)


@pytest.mark.parametrize("name", [f"hub/yolov5-p{kind}.yaml" for kind in ("2", "34", "7")])
def test_placeholders(name, tmp_path):
    model = DetectionModel(thin(name))
    with pytest.raises(InvalidInput, match="labelassign anchors"):
        Head.from_model(model)
    anchors = [[size, size] for size in range(len(model.stride), 0, -1)]  # the wrong way round
    (tmp_path / "model.yaml").write_text(yaml.dump(config := thin(name, anchors=anchors)))
    head = Head.from_model(DetectionModel(config)).replace(num_classes=None)
    assert Head.from_file(tmp_path / "model.yaml") == head


@pytest.mark.parametrize("half", [False, True])
def test_fitted_anchors_give_the_same_bits(half):
    model = DetectionModel(thin("yolov5n.yaml"))
    model.hyp = yaml.safe_load(HYP.read_text()) | {"anchor_t": 2.91}
    model.model[-1].anchors *= 1 + torch.rand(3, 3, 2, generator=torch.Generator().manual_seed(0))
    model = model.half().float() if half else model  # as train.py rounds them
    head = Head.from_model(torch.compile(model, backend="eager"))
    assert head.rule == SizeRatio(2.91)
    preds, targets = model(torch.zeros(4, 3, 64, 96)), torch.from_numpy(random_targets(0, 300))
    _, tbox, _, anch = ComputeLoss(model).build_targets(preds, targets)
    for i, level in enumerate(assign(targets, preds, head).levels):
        assert_identical(level.tbox, tbox[i])
        assert_identical(level.anch, anch[i])


def test_distributed(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = DetectionModel(thin("yolov5n.yaml"))
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        wrapped.hyp = {"anchor_t": 3}  # train.py sets it on the wrapper
        assert Head.from_model(wrapped) == Head.preset("yolov5", rule=SizeRatio(3), num_classes=80)
    finally:
        torch.distributed.destroy_process_group()
