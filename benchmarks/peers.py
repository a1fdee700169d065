"""The installed originals, kept offline. Import this before any of them."""

import os
import tempfile
from types import SimpleNamespace

_SETTINGS = tempfile.TemporaryDirectory(prefix="peer-settings-")
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLOv5_AUTOINSTALL="false")
os.environ.setdefault("YOLO_VERBOSE", "false")
os.environ["YOLO_CONFIG_DIR"] = os.environ["YOLOV5_CONFIG_DIR"] = _SETTINGS.name

import torch  # noqa: E402
import ultralytics  # noqa: E402

ultralytics.settings.update(sync=False)

from yolov5.utils.loss import ComputeLoss  # noqa: E402


def predictions(head, shapes, batch_size=1):
    """Tensors that have the predictions' shapes and no memory."""
    return [
        torch.empty(1).expand(batch_size, anchors, height, width, 1)
        for anchors, (height, width) in zip(head.anchor_counts, shapes, strict=True)
    ]


def build_targets(head, device="cpu"):
    """YOLOv5's own function for this head: call it with (predictions, targets)."""
    anchors = torch.tensor(head.anchors, dtype=torch.float32)
    anchors /= torch.tensor(head.strides).view(-1, 1, 1)
    loss = SimpleNamespace(
        nl=anchors.shape[0],
        na=anchors.shape[1],
        anchors=anchors.to(device),
        hyp={"anchor_t": head.rule.anchor_t},
        device=device,
    )
    return lambda preds, targets: ComputeLoss.build_targets(loss, preds, targets)
