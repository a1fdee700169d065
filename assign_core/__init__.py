"""Label assignment for object detectors. Importing this loads neither Numba nor torch.

Shapes in docstrings use: N labels, M positives, L levels, A anchors, B images, H x W cells.
"""

from assign_core.box_forms import DarknetBoxes, DeltaBoxes, DistanceBoxes, YoloV1Boxes, YoloV5Boxes
from assign_core.checks import Limits
from assign_core.engine import assign
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.regression import activate, decode, encode
from assign_core.result import Assignment, Level
from assign_core.rules import ATSS, FCOS, CenterCell, MaxIoU, ShapeIoU, SizeRatio

__version__ = "0.1.0"

__all__ = [
    "ATSS",
    "FCOS",
    "Assignment",
    "CenterCell",
    "DarknetBoxes",
    "DeltaBoxes",
    "DistanceBoxes",
    "Head",
    "InvalidInput",
    "Level",
    "Limits",
    "MaxIoU",
    "ShapeIoU",
    "SizeRatio",
    "YoloV1Boxes",
    "YoloV5Boxes",
    "activate",
    "assign",
    "decode",
    "encode",
]
