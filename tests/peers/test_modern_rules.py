"""Max-IoU, ATSS and FCOS against torchvision and mmdet."""

import numpy as np
import pytest
import torch
from torchvision.models.detection import RetinaNet, _utils
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from assign_core import ATSS, FCOS, Head, MaxIoU, assign, encode
from benchmarks import modern_peers as originals
from benchmarks.workloads import as_targets, batches, real_images
from tests.support import DATA, needs_data, random_targets

SIZES = pytest.mark.parametrize("size", [(640, 640), (800, 1344)], ids=str)
NAMES = pytest.mark.parametrize("name", originals.ORIGINALS)


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def tied_anchors(anchors, shapes, box, topk):
    """If ATSS's cut falls among equally near anchors: all that may be the label's candidates."""
    points, centre = (anchors[:, :2] + anchors[:, 2:]) / 2, (box[:2] + box[2:]) / 2
    tied, reach = False, []
    for distances in (points - centre).pow(2).sum(1).sqrt().split([h * w for h, w in shapes]):
        reach.append(distances <= distances.kthvalue(min(topk, len(distances))).values)
        tied |= bool(reach[-1].sum() > topk)
    return torch.cat(reach) & tied


def compare(head, original, targets, size):
    """Asserts that every difference has one of the two excuses. Returns (positives, excused)."""
    anchors, match = original
    targets = torch.as_tensor(targets)
    result = assign(targets, head.grids(size), head, image_size=size)
    images = originals.pixel_boxes(targets, result.batch_size, size)
    excused = 0
    for image, (ours, boxes) in enumerate(zip(result.as_matched_indices(), images, strict=True)):
        # The original gets the image without its zero-area labels.
        (kept,) = torch.where((boxes[:, 2:] > boxes[:, :2]).all(1))
        (theirs,) = match([boxes[kept]])
        theirs[theirs >= 0] = kept[theirs[theirs >= 0]]
        for anchor in torch.where(ours != theirs)[0].tolist():
            where = f"image {image}, anchor {anchor}: {ours[anchor]} against {theirs[anchor]}"
            assert isinstance(head.rule, ATSS), where
            labels = [boxes[i] for i in (ours[anchor], theirs[anchor]) if i >= 0]
            ties = (tied_anchors(anchors, result.shapes, box, head.rule.topk) for box in labels)
            assert any(tie[anchor] for tie in ties), where
            excused += 1
    return sum(result.counts.positives), excused


@NAMES
@SIZES
def test_synthetic_labels(name, size):
    head = Head.preset(name)
    original = originals.ORIGINALS[name](head.grids(size), size)
    sparse, dense = (batches(workload)[0][0] for workload in ("sparse", "dense"))
    sparse[::9, 4] = 0
    for targets in sparse, dense[dense[:, 0] < 2]:
        positives, excused = compare(head, original, targets, size)
        assert positives > 100
        assert excused == 0  # random centres have no ties


@needs_data
@NAMES
@SIZES
@pytest.mark.parametrize(
    ("source", "every"),
    [
        ("coco-val2017", 100),
        ("visdrone2019-val", 100),
        pytest.param("coco-val2017", 1, marks=[pytest.mark.long, pytest.mark.timeout(3000)]),
        pytest.param("visdrone2019-val", 1, marks=[pytest.mark.long, pytest.mark.timeout(3000)]),
    ],
)
def test_real_labels(name, size, source, every):
    head, images = Head.preset(name), real_images(DATA, source)[::every]
    original = originals.ORIGINALS[name](head.grids(size), size)
    for start in range(0, len(images), 16):
        positives, _ = compare(head, original, as_targets(images[start : start + 16]), size)
        assert positives > 0


def test_other_settings():
    size, targets = (320, 512), random_targets(0, 60)
    shapes = Head.preset("atss").grids(size)
    generator = AnchorGenerator([(20, 50)] * 5, [(0.3, 1)] * 5)
    anchors = [(level[:, 2:] - level[:, :2]).tolist() for level in generator.cell_anchors]
    for head, original in [
        *(
            (
                Head(anchors, originals.STRIDES, MaxIoU(*settings)),
                originals.max_iou(shapes, size, generator, *settings),
            )
            for settings in [(0.7, 0.3, True), (0.5, 0.5, False)]
        ),
        (
            Head.preset("atss", rule=ATSS(13), anchors_at="centre"),
            originals.atss(shapes, size, 13, center_offset=0.5),
        ),
        (Head.preset("fcos", rule=FCOS(2.5)), originals.fcos_points(shapes, size, 2.5)),
    ]:
        positives, excused = compare(head, original, targets, size)
        assert positives > 20
        assert excused == 0


@NAMES
def test_regression_targets(name):
    size, head, targets = (800, 1344), Head.preset(name), random_targets(0, 300, images=1)
    result = assign(torch.from_numpy(targets), head.grids(size), head, image_size=size)
    anchors, _ = originals.ORIGINALS[name](result.shapes, size)
    (boxes,) = originals.pixel_boxes(targets, 1, size)
    coder = {
        "retinanet": lambda a, b: _utils.BoxCoder((1, 1, 1, 1)).encode_single(b, a),
        "atss": originals.mmdet_modules()
        .DeltaXYWHBBoxCoder(target_stds=(0.1, 0.1, 0.2, 0.2))
        .encode,
        "fcos": _utils.BoxLinearCoder().encode,
    }[name]
    counts = [a * h * w for a, (h, w) in zip(head.anchor_counts, result.shapes, strict=True)]
    for own, shape, level, codes in zip(
        anchors.split(counts), result.shapes, result.levels, encode(result), strict=True
    ):
        expected = coder(own.view(*shape, -1, 4)[level.gj, level.gi, level.a], boxes[level.src])
        np.testing.assert_allclose(codes, expected, atol=1e-4)
    assert min(result.counts.positives[:4]) > 0


def test_a_real_retinanet_gets_the_same_loss():
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        returned_layers=[2, 3, 4],
        extra_blocks=LastLevelP6P7(256, 256),
    )
    size, head = (224, 352), Head.preset("retinanet")  # the coarse grids do not divide it
    model = RetinaNet(backbone, num_classes=3, min_size=size[0], max_size=size[1])
    targets = torch.from_numpy(random_targets(0, 20, images=2))
    truths = [  # the third image has no labels
        {"boxes": boxes, "labels": targets[targets[:, 0] == image, 1].long()}
        for image, boxes in enumerate(originals.pixel_boxes(targets, 3, size))
    ]
    images = list(torch.rand(3, 3, *size))
    result = assign(targets, head.grids(size), head, batch_size=3, image_size=size)
    assert sum(result.counts.ignored) > 0
    with torch.no_grad():
        expected = model(images, truths)
        matches = list(result.as_matched_indices())
        model.compute_loss = lambda *arguments: model.head.compute_loss(*arguments, matches)
        assert model(images, truths) == expected
