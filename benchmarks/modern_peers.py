"""The originals of max-IoU, ATSS and FCOS, from torchvision and mmdet, behind one signature."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import torch
from torchvision.models.detection import fcos, retinanet
from torchvision.models.detection._utils import Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

STRIDES = (8, 16, 32, 64, 128)


class _NoExtension(ModuleType):
    """mmcv-lite lacks the compiled operators that mmdet imports. Assignment calls none of them."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args, **keywords):
            raise NotImplementedError(f"mmcv's compiled {name}")

        return missing


def mmdet_modules():
    """mmdet.models.task_modules, which takes seconds to import."""
    extension = sys.modules.setdefault("mmcv._ext", _NoExtension("mmcv._ext"))
    extension.__spec__ = ModuleSpec("mmcv._ext", None)
    from mmdet.models import task_modules

    return task_modules


def pixel_boxes(targets, batch_size, image_size):
    """For each image, its labels as a (G, 4) tensor of x1, y1, x2, y2."""
    rows, size = torch.as_tensor(targets), torch.tensor(image_size[::-1], dtype=torch.float32)
    centre, half = rows[:, 2:4] * size, rows[:, 4:] * size / 2
    boxes = torch.cat([centre - half, centre + half], 1)
    return [boxes[rows[:, 0] == image] for image in range(batch_size)]


def torchvision_anchors(generator, shapes, image_size):
    images = ImageList(torch.empty(1, 0, *image_size), [image_size])
    return generator(images, [torch.empty(1, 0, *shape) for shape in shapes])[0]


def max_iou(shapes, image_size, generator=None, high=0.5, low=0.4, allow_low_quality=True):
    anchors = torchvision_anchors(generator or retinanet._default_anchorgen(), shapes, image_size)
    model = SimpleNamespace(proposal_matcher=Matcher(high, low, allow_low_quality))
    return anchors, _through_loss(retinanet.RetinaNet, model, anchors)


def fcos_points(shapes, image_size, radius=1.5):
    generator = AnchorGenerator([(s,) for s in STRIDES], [(1.0,)] * len(STRIDES))
    anchors = torchvision_anchors(generator, shapes, image_size)
    model = SimpleNamespace(center_sampling_radius=radius)
    return anchors, _through_loss(fcos.FCOS, model, anchors, [h * w for h, w in shapes])


def _through_loss(detector, model, anchors, *more):
    """The detector's own compute_loss, with a head that hands the matches back."""
    model.head = SimpleNamespace(compute_loss=lambda *arguments: arguments[-1])
    return lambda boxes: detector.compute_loss(
        model, [{"boxes": b} for b in boxes], None, [anchors] * len(boxes), *more
    )


def atss(shapes, image_size, topk=9, center_offset=0.0):
    modules = mmdet_modules()
    from mmengine.structures import InstanceData

    generator = modules.AnchorGenerator(
        STRIDES, [1.0], octave_base_scale=8, scales_per_octave=1, center_offset=center_offset
    )
    levels = generator.grid_priors(shapes, device="cpu")
    priors, sizes = InstanceData(priors=torch.cat(levels)), [len(level) for level in levels]
    assigner = modules.ATSSAssigner(topk)

    def match(boxes):
        truths = (InstanceData(bboxes=b, labels=torch.zeros(len(b), dtype=int)) for b in boxes)
        return [assigner.assign(priors, sizes, truth).gt_inds - 1 for truth in truths]

    return priors.priors, match


# preset: a function of (shapes, image_size) that gives (anchors, match). `match` takes what
# `pixel_boxes` gives, and returns for each image what `as_matched_indices` should.
ORIGINALS = {"retinanet": max_iou, "atss": atss, "fcos": fcos_points}
