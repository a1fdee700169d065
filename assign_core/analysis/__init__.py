"""Questions about a data set of labels, answered with the engine's own decisions."""

from assign_core.analysis.anchors import Fit, fit_anchors
from assign_core.analysis.audits import Audit, audit
from assign_core.analysis.batches import Rows, assign_dataset
from assign_core.analysis.explanations import Explanation, explain
from assign_core.analysis.pictures import plot
from assign_core.analysis.report import html_report

__all__ = [
    "Audit",
    "Explanation",
    "Fit",
    "Rows",
    "assign_dataset",
    "audit",
    "explain",
    "fit_anchors",
    "html_report",
    "plot",
]
