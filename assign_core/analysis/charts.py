"""The report's charts. They hold numbers only, and no text from users' files."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from assign_core.analysis.audits import Audit
from assign_core.analysis.batches import level_names
from assign_core.analysis.pictures import PALETTE, UNMATCHED

DOTS = 20_000  # of a kind, drawn as an even sample
NUMBER = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")


def _axes(title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def sizes_and_anchors(audit: Audit) -> Figure:
    figure, axes = _axes("Label sizes and anchors")
    sizes = audit.sizes.clip(0.25)  # a logarithmic axis has no place for 0
    kinds = {
        "matched": (np.delete(sizes, audit.unmatched, axis=0), "#9aa7b5"),
        "unmatched": (sizes[audit.unmatched], UNMATCHED),
    }
    dot = 14 if len(sizes) < 2_000 else 3
    for name, (points, colour) in kinds.items():
        sample = points[:: 1 + len(points) // DOTS]
        axes.scatter(*sample.T, s=dot, color=colour, alpha=0.6, linewidths=0, label=name)
    head = audit.layout.head
    for name, anchors, colour in zip(level_names(head), head.anchors or (), PALETTE, strict=False):
        style = {"marker": "D", "s": 40, "edgecolors": "black", "linewidths": 0.8}
        axes.scatter(*np.transpose(anchors), color=colour, label=f"{name} anchors", **style)
    axes.set(xlabel="width in input pixels", ylabel="height in input pixels")
    axes.loglog(base=2)
    axes.xaxis.set_major_formatter(NUMBER)
    axes.yaxis.set_major_formatter(NUMBER)
    legend = figure.legend(loc="outside right upper", fontsize=9)
    for handle in legend.legend_handles:
        handle.set(sizes=[36], alpha=1)  # type: ignore[union-attr]
    return figure


def positives_by_size(audit: Audit) -> Figure:
    figure, axes = _axes("Positives a label, by size")
    names = [group.name for group in audit.by_size]
    means = np.array([np.divide(group.positives, group.labels) for group in audit.by_size]).T
    starts = means.cumsum(axis=0) - means
    for k, level in enumerate(level_names(audit.layout.head)):
        axes.barh(names, means[k], left=starts[k], color=PALETTE[k], label=level)
    for group, end in zip(audit.by_size, means.sum(axis=0), strict=True):
        if group.unmatched:
            text = f" {group.unmatched / group.labels:.1%} unmatched"
            axes.text(end, group.name, text, color=UNMATCHED, va="center", fontsize=9)
    axes.set(xlabel="mean positives", xlim=(0, max(means.sum(axis=0).max(), 1) * 1.35))
    axes.invert_yaxis()
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


CHARTS = {
    "The width and height of matched labels, unmatched labels and anchors": sizes_and_anchors,
    "The mean number of positives a label on each level, by label size": positives_by_size,
}
