"""Label assignment for object detectors. Importing this loads neither Numba nor torch.

Shapes in docstrings use: N labels, M positives, L levels, A anchors, B images, H x W cells.
"""

from assign_core.checks import Limits
from assign_core.engine import assign
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.result import Assignment, Level
from assign_core.rules import CenterCell, ShapeIoU, SizeRatio

__version__ = "0.1.0"

__all__ = [
    "Assignment",
    "CenterCell",
    "Head",
    "InvalidInput",
    "Level",
    "Limits",
    "ShapeIoU",
    "SizeRatio",
    "assign",
]
