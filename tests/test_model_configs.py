"""Head.from_file and Head.from_model."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from assign_core import (
    CenterCell,
    DarknetBoxes,
    Head,
    InvalidInput,
    ShapeIoU,
    SizeRatio,
    YoloV1Boxes,
    assign,
)
from tests.support import DATA, needs_data

SMALL, LARGE = [(6, 8), (12, 10)], [(30, 40), (70, 50)]

YAML = """\
nc: 2
anchors:
  - [6,8, 12,10]
  - [30,40, 70,50]
backbone:
  - [-1, 1, Focus, [8, 3]]
  - [-1, 1, Conv, [16, 3, 2]]  # stride 4
  - [-1, 3, C3, [16]]
  - [-1, 1, MP, []]  # stride 8
head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [[5, 3], 1, Detect, [nc, anchors]]
"""
YAML_HEAD = Head([SMALL, LARGE], (4, 8))

CFG = """\
[net]
width=64
height=64

[convolutional]
stride=2
[maxpool]
size=2
stride=2
[convolutional]
stride=2

# the coarse head
[yolo]
mask = 2,3
anchors = 6,8,  12,10,  30,40,  70,50
num=4
classes=2

[route]
layers = -2
[upsample]
[route]
layers = -1, 1

; the fine head
[yolo]
mask = 0,1
anchors = 6,8,  12,10,  30,40,  70,50
num=4
classes=2
"""
CFG_HEAD = Head([SMALL, LARGE], (4, 8), ShapeIoU(), 2, "last")
REGION = "[net]\n[maxpool]\nstride=8\n[reorg]\nstride=2\n[region]\nanchors=.5,1,2,3\nnum=2\n"
DETECTION = "[net]\nwidth=416\nheight=416\n[connected]\n[detection]\nside=7\nclasses=3\n"


def in_both_heads(line):
    return CFG.replace("num=4", f"num=4\n{line}")


@pytest.fixture
def read(tmp_path):
    def from_text(text, **keywords):
        text = text if isinstance(text, bytes) else text.encode()
        path = tmp_path / ("model.cfg" if b"[net]" in text.lower() else "model.yaml")
        path.write_bytes(text)
        return Head.from_file(path, **keywords)

    return from_text


GOOD = {
    "yaml": (YAML, YAML_HEAD),
    "anchors from the coarse level": (
        YAML.replace("[6,8, 12,10]\n  - [30,40, 70,50]", "[30,40, 70,50]\n  - [6,8, 12,10]"),
        YAML_HEAD,
    ),
    "inputs from the coarse level": (YAML.replace("[5, 3]", "[3, -1]"), YAML_HEAD),
    "auxiliary head": (YAML.replace("[5, 3], 1, Detect", "[5, 3, 2, 3], 1, IAuxDetect"), YAML_HEAD),
    "segmentation": (YAML.replace("Detect, [nc, anchors", "Segment, [nc, anchors, 8"), YAML_HEAD),
    "pool with its kernel as step": (YAML.replace("MP, []", "nn.MaxPool2d, [2]"), YAML_HEAD),
    "repeated step": (YAML.replace("1, Conv", "2, Conv"), YAML_HEAD.replace(strides=(8, 16))),
    "repeats scaled by depth": (
        YAML.replace("1, Conv", "2, Conv") + "depth_multiple: .5",
        YAML_HEAD,
    ),
    "anchors in the layer": (
        YAML.replace("[nc, anchors]", "[nc, [[1,2], [3,4]]]"),
        Head([[(1, 2)], [(3, 4)]], (4, 8)),
    ),
    "cfg": (CFG, CFG_HEAD),
    "upper case": (CFG.upper(), CFG_HEAD),
    "first of a repeated key": (in_both_heads("mask=1"), CFG_HEAD),
    "comment and comma after a list": (CFG.replace("70,50", "70,50, # large"), CFG_HEAD),
    "layers after the heads": (CFG + "[contrastive]", CFG_HEAD),
    "skipped and shared anchors": (
        CFG.replace("0,1", "2,1"),
        Head.from_table(SMALL + LARGE, [(2, 1), (2, 3)], (4, 8), ShapeIoU(), 2, "last"),
    ),
    "fork's loss": (in_both_heads("iou_loss=ciou"), CFG_HEAD.replace(collisions="keep")),
    "threshold": (
        in_both_heads("iou_thresh=.2\niou_thresh_kind=diou"),
        CFG_HEAD.replace(rule=ShapeIoU(0.2), collisions="keep"),
    ),
    "box form by level": (
        in_both_heads("new_coords=1") + "scale_x_y=1.2",
        CFG_HEAD.replace(collisions="keep", box_form=DarknetBoxes((1.2, 1), new_coords=True)),
    ),
    "region": (REGION + "bias_match=1", Head([[(8, 16), (32, 48)]], [16], ShapeIoU(), 20, "last")),
    "detection": (
        DETECTION,
        Head(None, [416 / 7], CenterCell(), 3, "first", box_form=YoloV1Boxes(sqrt=False)),
    ),
}


@pytest.mark.parametrize(("text", "head"), GOOD.values(), ids=GOOD)
def test_reads(read, text, head):
    assert read(text) == head


@pytest.mark.parametrize(
    ("text", "head"), [(YAML, YAML_HEAD), (CFG, CFG_HEAD)], ids=["yaml", "cfg"]
)
def test_as_editors_save_it(read, text, head):
    assert read("\ufeff" + text.replace("\n", " \r\n\r\n")) == head
    assert read(text.replace("\n", "\r")) == head
    assert read(text.replace(" ", "\xa0")) == head
    assert read(("# modèle\n" + text).encode("cp1252")) == head


BAD = [
    ("anchors: 3\n" + YAML[YAML.index("backbone") :], "`labelassign anchors`"),
    (YAML[YAML.index("backbone") :], "no anchors"),
    ("names: [cat]", "not a model yaml"),
    ("", "not a yaml file"),
    ("a: [", "not valid yaml"),
    (YAML.replace("C3", "Mystery"), r"layer 2 \(Mystery\).*strides=.*Head.from_model"),
    (YAML.replace("Detect", "Mystery"), "not a detection layer"),
    (YAML.replace("[16, 3, 2]", "[16, 3, 1+1]"), r"step '1\+1'"),
    (YAML.replace("[-1, 2]", "[-1, 3]"), r"joins layers of strides \[4.0, 8.0\]"),
    (YAML.replace("[-1, 2]", "[-1, 9]"), "reads layer 9"),
    (YAML.replace("[5, 3]", "[5]"), "anchors for 2 levels, but 1 strides"),
    (YAML.replace("3, C3, [16]", "C3"), "layer 2 is"),
    (YAML.replace("12,10", "12"), "has 3 numbers"),
    (YAML.replace("12,10", "12,ten"), "is 'ten'"),
    (YAML.replace("12,10", "12,0"), "must be positive"),
    (CFG + "iou_thresh=.2", "iou_thresh differs"),
    (CFG + "new_coords=1", "new_coords differs"),
    (CFG.replace("70,50", "70,51", 1), "anchors differs"),
    (CFG.replace("num=4", "num=3"), "4 anchors, but num=3"),
    (CFG.replace("2,3", "3,4"), "anchors run from 0 to 3"),
    (in_both_heads("iou_thresh=.2\niou_thresh_kind=giou"), "iou_thresh_kind=giou"),
    (in_both_heads("iou_thresh=0,2"), "decimal mark"),
    (in_both_heads("iou_thresh: 0.2"), "line 18 is 'iou_thresh: 0.2'"),
    (in_both_heads("truth_thresh=.7"), "truth_thresh"),
    (in_both_heads("map=classes.map"), "renumbers the classes"),
    (CFG.replace("[maxpool]", "[crnn]"), r"\[crnn\] on line 7.*strides="),
    (CFG.replace("size=2", "stride_x=1"), "different stride_x and stride_y"),
    (CFG.replace("[yolo]", "[Gaussian_yolo]", 1), "not supported"),
    ("[net]\n[softmax]", r"no \[yolo\]"),
    ("My model\n" + CFG, "line 1 is 'My model'"),
    (REGION, "bias_match=1"),
    (DETECTION.replace("height=416", "height=320"), "the input is not"),
]


@pytest.mark.parametrize(("text", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_refuses(read, text, cause):
    with pytest.raises(InvalidInput, match=rf"model\.(yaml|cfg): .*{cause}"):
        read(text)


def test_refuses_other_files(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        Head.from_file(tmp_path / "absent.yaml")
    with pytest.raises(InvalidInput, match="from_model"):
        Head.from_file("best.pt")


@pytest.mark.parametrize("strides", [(16, 32), (32, 16)])
def test_given_strides_need_no_known_layers(read, strides):
    for text, head in (YAML.replace("C3", "X"), YAML_HEAD), (CFG.replace("maxp", "x"), CFG_HEAD):
        assert read(text, strides=strides) == head.replace(strides=(16, 32))


@pytest.mark.parametrize("strides", [(4, 8), (8, 4)])
def test_given_strides_leave_masks_where_the_layers_put_them(read, strides):
    swapped = CFG.replace("2,3", "x").replace("0,1", "2,3").replace("= x", "= 0,1")
    assert read(swapped, strides=strides) == read(swapped) != CFG_HEAD


def test_a_fractional_stride_gives_its_grid(read):
    for size in range(200, 300):
        assert read(DETECTION.replace("416", str(size))).grids((size, size)) == ((7, 7),)


def test_hyperparameters(read, tmp_path):
    hyp = tmp_path / "hyp.yaml"
    hyp.write_text("anchor_t: 2.5\nanchors: 0\n")
    assert read(YAML, hyp=hyp).rule == read(YAML, hyp={"anchor_t": 2.5}).rule == SizeRatio(2.5)
    for text, cause in [
        ("anchor_t: 4\nanchors: 3.4", "labelassign anchors"),
        ("anchor_t: 2,5", "anchor_t is '2,5'"),
        ("lr0: 0.1", "no anchor_t"),
    ]:
        hyp.write_text(text)
        with pytest.raises(InvalidInput, match=rf"hyp\.yaml: .*{cause}"):
            read(YAML, hyp=hyp)
    with pytest.raises(InvalidInput, match="hyp belongs with a model yaml"):
        read(CFG, hyp=hyp)


def test_no_code_runs(read, tmp_path):
    trace = tmp_path / "trace"
    code = f"\"open('{trace}', 'w')\""
    assert read(YAML.replace("nearest", code) + f"activation: {code}") == YAML_HEAD
    for text in YAML.replace("C3", code), YAML + f"x: !!python/object/apply:eval [{code}]":
        with pytest.raises(InvalidInput):
            read(text)
    assert not trace.exists()


REAL = {
    "yolov5/yolov5s.yaml": "yolov5",
    "yolov5/yolov5s-v1.0.yaml": "yolov5",
    "yolov5/yolov5s6.yaml": "yolov5-p6",
    "yolov7/yolov7.yaml": "yolov7",
    **{f"darknet/yolov{v}.cfg": f"yolov{v}" for v in ("1", "2", "3", "3-tiny", "4", "4-tiny")},
}


@needs_data
def test_real_configs():
    folder = DATA / "configs"
    for name, preset in REAL.items():
        assert Head.from_file(folder / name).replace(num_classes=None) == Head.preset(preset)
    tiny = Head.preset("yolov3-tiny", rule=SizeRatio(), collisions="keep")
    model = folder / "yolov5/yolov3-tiny.yaml"
    assert Head.from_file(model, folder / "yolov5/hyp.scratch-low.yaml") == tiny
    with pytest.raises(InvalidInput, match=re.escape("anchors: 3.412")):
        Head.from_file(model, folder / "yolov5/hyp.VOC.yaml")
    for name in ("anchors", "coco128", "yolov5-p2"):
        with pytest.raises(InvalidInput, match="anchors"):
            Head.from_file(folder / f"yolov5/{name}.yaml")


def live_model(pixels, strides):
    detect = torch.nn.Module()
    detect.nc, detect.stride = 3, torch.tensor(strides, dtype=torch.float32)
    detect.register_buffer("anchors", torch.tensor(pixels).float() / detect.stride.view(-1, 1, 1))
    return torch.nn.Sequential(torch.nn.Identity(), detect)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_model_keeps_the_bits_of_its_anchors(dtype):
    pixels = np.random.default_rng(0).uniform(20, 400, (3, 64, 2))
    model = live_model(pixels, (7, 12, 32)).to(dtype)
    head = Head.from_model(model).replace(rule=SizeRatio(1000, reach=0))
    result = assign([[0, 0, 0.5, 0.5, 0.1, 0.1]], head.grids((672, 672)), head)
    for level, anchors in zip(result.levels, model[1].anchors, strict=True):
        assert level.anch.tolist() == anchors.tolist()


def test_wrapped_models():
    model = live_model([LARGE, SMALL], (8, 4))
    assert Head.from_model(model) == Head([LARGE, SMALL], (8, 4), num_classes=3)
    model.hyp = {"anchor_t": 3}
    for wrapped in torch.nn.DataParallel(model), SimpleNamespace(ema=model):
        assert Head.from_model(wrapped) == Head([LARGE, SMALL], (8, 4), SizeRatio(3), 3)


def test_refuses_other_models():
    model = live_model([SMALL, LARGE], (4, 8))
    for other, cause in [
        ("yolov5s.pt", "must be a torch module"),
        (torch.nn.Linear(1, 1), "no detection layer"),
        (torch.nn.ModuleList([model, live_model([SMALL], [4])]), "2 detection layers"),
        (live_model([[(0, 1), (2, 3)]] * 2, (4, 8)), "placeholders"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            Head.from_model(other)
