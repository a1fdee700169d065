"""One batch on the CPU kernel, and a guess at what it will cost."""

import numpy as np

from assign_core import Assignment, Limits
from assign_core.engine import runner
from assign_core.rules import YoloRule
from assign_proto.codec import Batch
from assign_server import metrics

_ON_CPU = metrics.BATCHES.labels("cpu")


def run_kernel(batch: Batch, limits: Limits) -> Assignment:
    rule: type = type(batch.layout.head.rule)
    result = runner("numba", rule)(batch.targets, batch.layout, limits)
    _ON_CPU.inc()
    return result


def pairs(batch: Batch) -> float:
    """About how many (label, anchor) pairs the rule must look at. NaN for some bad input."""
    head, targets = batch.layout.head, batch.targets
    if isinstance(head.rule, YoloRule):
        return len(targets) * sum(head.anchor_counts)
    # The others visit the anchors in and around each box.
    slots = sum(
        a * h * w for a, (h, w) in zip(head.anchor_counts, batch.layout.shapes, strict=True)
    )
    with np.errstate(all="ignore"):
        return slots * float((abs(targets[:, 4:]) + 0.1).prod(axis=1).sum())
