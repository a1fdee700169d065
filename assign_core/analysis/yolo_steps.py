"""The numbers behind the YOLO rules' decisions, from the rules' own functions and tables."""

from typing import Any

import numpy as np

from assign_core.analysis.steps import AnchorStep, CellStep, Miss, size_name
from assign_core.arrays import Array
from assign_core.backends import tables as t
from assign_core.layout import Layout
from assign_core.result import Level
from assign_core.rules.yolo import GROUPS, STEPS, CenterCell, ShapeIoU, SizeRatio, cell, neighbours


def _scores(layout: Layout, targets: Array) -> tuple[Array, Array]:
    """(N, K) each, for the rows of the anchor table: whether it passes the threshold; its cost."""
    rule: Any = layout.head.rule
    tables = t.tables_for(layout)
    anchor = tables.anchors.T
    w, h = targets[:, 4:5] * anchor[t.SCALE_W], targets[:, 5:6] * anchor[t.SCALE_H]
    with np.errstate(all="ignore"):
        limit = tables.settings[t.THRESHOLD]
        fits, cost = rule.match(np, w, h, anchor[t.MATCH_W], anchor[t.MATCH_H], limit)
    return fits, np.where(anchor[t.INDEX] < 0, np.inf, cost)


def anchor_steps(layout: Layout, label: Array, claimed: list[Level]) -> list[list[AnchorStep]]:
    """By level. `label` is a row of targets, and `claimed` its rows, were it alone."""
    return [_anchor_steps(layout, label, level, rows) for level, rows in enumerate(claimed)]


def _anchor_steps(layout: Layout, label: Array, level: int, claimed: Level) -> list[AnchorStep]:
    head, rule = layout.head, layout.head.rule
    first = level * t.tables_for(layout).width
    passes, costs = (row[0] for row in _scores(layout, label[None]))
    (table, masks), indices = head.as_table(), t.tables_for(layout).anchors[:, t.INDEX]
    steps = []
    for a, k in enumerate(masks[level]):
        passed, cost, fits = passes[first + a], float(costs[first + a]), a in claimed.a
        if isinstance(rule, SizeRatio):
            score, why = cost, f"ratio {cost:.3f} {'<' if passed else '>='} {rule.anchor_t:g}"
        elif isinstance(rule, ShapeIoU):
            score, why = -cost, f"IoU {-cost:.3f}"
            if rule.iou_thresh is not None:
                why += f" {'>' if passed else '<='} {rule.iou_thresh:g}"
            best = k == indices[costs == costs.min()].min(initial=len(table))  # lowest on a tie
            why += ", the best of all" if best else f", the best is {-costs.min():.3f}"
            passed |= best
        else:
            assert isinstance(rule, CenterCell)
            score = float(label[4:].min())
            why = f"shorter side {score:.4f} {'>=' if passed else '<'} {rule.min_size:g}"
        why += ", rescued" if fits and not passed else ""
        steps.append(AnchorStep(a, None if head.anchors is None else table[k], score, fits, why))
    return steps


def cell_steps(layout: Layout, label: Array, level: int, _claimed: Level) -> list[CellStep]:
    """The centre's cell and, if the rule reaches past it, each neighbour."""
    tables = t.tables_for(layout)
    grid, reach = tables.grids[level], tables.settings[t.REACH]
    centre = label[2:4] * grid
    before, after = neighbours(np, centre, grid, reach)
    joins = [True, *before.tolist(), *after.tolist()]
    cells = cell(np, centre, STEPS * reach, grid - 1).astype(int).tolist()
    gi, gj = cells[0]
    steps = [CellStep(GROUPS[0], True, gi, gj, "holds the centre")]
    for group in range(1, len(GROUPS) if reach else 1):
        axis = (group - 1) % 2
        distance = centre[axis] if STEPS[group, axis] < 0 else grid[axis] - centre[axis]
        sign = "<" if joins[group] else ">="
        why = f"the centre is {distance % 1:.3f} from that edge, {sign} {reach:g}"
        if not joins[group] and distance <= 1:
            why = "the grid ends there"
        elif joins[group] and cells[group] == cells[0]:
            why = "the centre is on a cell's edge, so its cell counts twice"
        gi, gj = cells[group] if joins[group] else (cells[0] + STEPS[group]).astype(int).tolist()
        steps.append(CellStep(GROUPS[group], joins[group], gi, gj, why))
    return steps


def misses(layout: Layout, targets: Array) -> list[Miss]:
    """For labels with an area that claim no slot: the nearest anchor, and by how much it missed."""
    rule, table = layout.head.rule, layout.head.as_table()[0]
    if isinstance(rule, CenterCell):
        return [
            Miss("too small", f"a side is {s:.4f} of the input, < {rule.min_size:g}", None, s)
            for s in targets[:, 4:].min(axis=1).tolist()
        ]
    anchors, costs = t.tables_for(layout).anchors, _scores(layout, targets)[1]
    usable = np.where(anchors[:, t.OWNED] > 0, costs, np.inf)
    nearest = anchors[usable.argmin(axis=1), t.INDEX].astype(int).tolist()
    lowest = usable.min(axis=1).tolist()
    names = [size_name(size) for size in table]
    if isinstance(rule, ShapeIoU):
        spare = np.where(anchors[:, t.OWNED] > 0, np.inf, costs)
        best = anchors[spare.argmin(axis=1), t.INDEX].astype(int).tolist()
        return [
            Miss(
                "best anchor is in no mask",
                f"anchor {b} ({names[b]}) has IoU {-own:.3f}, but no level has it; "
                f"the nearest in use, {names[k]}, has {-cost:.3f}",
                table[k],
                -cost,
            )
            for b, own, k, cost in zip(
                best, spare.min(axis=1).tolist(), nearest, lowest, strict=True
            )
        ]

    assert isinstance(rule, SizeRatio)
    ratios = targets[:, 4:] * layout.image_size[::-1] / np.array(table)[nearest]
    found = []
    for (rw, rh), k, cost in zip(ratios.tolist(), nearest, lowest, strict=True):
        side, ratio = ("wide", rw) if max(rw, 1 / rw) >= max(rh, 1 / rh) else ("high", rh)
        kind = "too small" if ratio < 1 else "too large"
        detail = (
            f"the nearest anchor, {names[k]}, is {cost:.2f}x as {side}"
            if ratio < 1
            else f"{cost:.2f}x as {side} as the nearest anchor, {names[k]}"
        ) + f"; anchor_t is {rule.anchor_t:g}"
        found.append(
            Miss("too thin" if min(rw, rh) < 1 < max(rw, rh) else kind, detail, table[k], cost)
        )
    return found
