"""Assignment inside a PyTorch training loop. See docs/training.md."""

from assign_core.errors import needs

with needs("assign_core.training", "torch"):
    import torch  # noqa: F401

from assign_core.training.collate import AssignCollate
from assign_core.training.loss import DetectionLoss
from assign_core.training.task_aligned import TaskAligned
from assign_core.training.ultralytics import use_task_aligned
from assign_core.training.yolov5 import BuildSegmentTargets, BuildTargets

__all__ = [
    "AssignCollate",
    "BuildSegmentTargets",
    "BuildTargets",
    "DetectionLoss",
    "TaskAligned",
    "use_task_aligned",
]
