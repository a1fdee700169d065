"""The numbers behind max-IoU, ATSS and FCOS, from the rules' own functions."""

from typing import NamedTuple

import numpy as np

from assign_core.analysis.steps import AnchorStep, CellStep, Miss, size_name
from assign_core.arrays import Array
from assign_core.layout import Layout
from assign_core.result import Level
from assign_core.rules import ATSS, FCOS, MaxIoU, boxes


class Near(NamedTuple):
    """The anchors of one level that lie nearest to each label, nearest first: (N, K) each."""

    a: Array
    gj: Array
    gi: Array
    iou: Array
    inside: Array  # from the anchor's point to the label's nearest edge; negative outside
    farthest: Array  # to its farthest edge


def nearest(layout: Layout, targets: Array, level: int) -> Near:
    """ATSS's candidates; for the other rules the nearest cell's anchors, whose IoUs are highest."""
    head, (height, width) = layout.head, np.array(layout.image_size, np.float32)
    sizes = np.array((head.anchors or ())[level], np.float32)
    wanted = head.rule.topk if isinstance(head.rule, ATSS) else len(sizes)
    cells = -(-wanted // len(sizes))
    cx, cy, w, h = targets.T[2:, :, None]
    label = boxes.label_box(cx, cy, w, h, width, height)

    axes = []
    for centre, count, spacing in zip(
        boxes.centre(label), layout.shapes[level][::-1], layout.spacings[level], strict=True
    ):
        index = np.arange(count, dtype=np.float32)
        points = boxes.point(index, np.float32(head.anchor_offset), spacing)
        gaps = ATSS.squared_gap(points, centre)
        kept = np.sort(gaps.argsort(axis=1, kind="stable")[:, :cells], axis=1)
        axes.append((kept, np.take_along_axis(gaps, kept, 1), points))
    (columns, dx, xs), (rows, dy, ys) = axes
    gaps = (dy[:, :, None] + dx[:, None, :]).reshape(len(targets), dy.shape[1] * dx.shape[1])
    order = gaps.argsort(axis=1, kind="stable")[:, :cells].repeat(len(sizes), axis=1)[:, :wanted]
    gj = np.take_along_axis(rows, order // dx.shape[1], 1)
    gi = np.take_along_axis(columns, order % dx.shape[1], 1)
    a = np.broadcast_to(np.arange(order.shape[1]) % len(sizes), order.shape)
    iou = boxes.iou(np, boxes.box_around(xs[gi], ys[gj], sizes[a, 0], sizes[a, 1]), label)
    return Near(a, gj, gi, iou, *boxes.edge_distances(np, label, xs[gi], ys[gj]))


def _all_levels(layout: Layout, targets: Array) -> list[Near]:
    return [nearest(layout, targets, level) for level in range(len(layout.shapes))]


def _atss_threshold(levels: list[Near]) -> Array:
    with np.errstate(all="ignore"):
        return ATSS.threshold(np.hstack([near.iou for near in levels]).T)


def anchor_steps(layout: Layout, label: Array, claimed: list[Level]) -> list[list[AnchorStep]]:
    """By level. `label` is a row of targets, and `claimed` its rows, were it alone."""
    head, rule = layout.head, layout.head.rule
    levels = _all_levels(layout, label[None])
    threshold = float(_atss_threshold(levels)[0]) if isinstance(rule, ATSS) else 0
    steps: list[list[AnchorStep]] = []
    for level, (near, sizes) in enumerate(zip(levels, head.anchors or (), strict=True)):
        steps.append([])
        for a, size in enumerate(sizes):
            slots, own = int((claimed[level].a == a).sum()), near.a == a
            score = float(near.iou[own].max(initial=0))
            if isinstance(rule, MaxIoU):
                high, low = np.float32(rule.high), np.float32(rule.low)
                why = f"best IoU {score:.3f} {'>=' if score >= high else '<'} {rule.high:g}"
                if score < high and (slots or score >= low):
                    why += ", but the label's best" if slots else f", ignored from {rule.low:g}"
            elif isinstance(rule, ATSS):
                why = (
                    f"best candidate's IoU {score:.3f} {'>=' if score >= threshold else '<'} "
                    f"{threshold:.3f} (the mean + deviation of all candidates)"
                )
                why += ", but not centred inside" if score >= threshold and not slots else ""
            else:
                score, inside = float(near.farthest[own][0]), float(near.inside[own][0])
                lower, upper = FCOS.ranges(head.strides)[level] * size[0]
                why = (
                    f"the nearest point is {abs(inside):.1f} px "
                    f"{'inside' if inside > 0 else 'outside'} and {score:.1f} px from the "
                    f"farthest edge; this level takes {lower:g} to {upper:g}"
                )
            why += f"; claims {slots}" if slots else ""
            steps[-1].append(AnchorStep(a, size, score, slots > 0, why))
    return steps


def cell_steps(layout: Layout, label: Array, level: int, claimed: Level) -> list[CellStep]:
    """The nearest cell. Which others join depends on the anchor, so the rows tell those."""
    near = nearest(layout, label[None], level)
    gi, gj = int(near.gi[0, 0]), int(near.gj[0, 0])
    x, y = boxes.point(np.array([gi, gj]), layout.head.anchor_offset, layout.spacings[level])
    joins = bool(((claimed.gi == gi) & (claimed.gj == gj)).any())
    return [CellStep("nearest", joins, gi, gj, f"its anchors sit at ({x:g}, {y:g}) px")]


def misses(layout: Layout, targets: Array) -> list[Miss]:
    """For labels with an area that claim no slot: the nearest anchor, and by how much it missed."""
    rule, levels = layout.head.rule, _all_levels(layout, targets)
    table, masks = layout.head.as_table()
    near = Near(*map(np.hstack, zip(*levels, strict=True)))
    index = np.hstack([np.take(mask, level.a) for mask, level in zip(masks, levels, strict=True)])
    if isinstance(rule, MaxIoU):
        ious, needed = near.iou, np.full(len(targets), rule.high)
    else:
        ious, needed = near.iou * (near.inside > 0), _atss_threshold(levels)
    found = []
    for i, inside in enumerate(near.inside):
        if not isinstance(rule, MaxIoU) and inside.max() <= 0:
            gap = abs(float(inside.max()))
            detail = f"no anchor's point lies inside it; the nearest is {gap:.1f} px outside"
            found.append(Miss("between points", detail, table[index[i, inside.argmax()]], gap))
        elif isinstance(rule, FCOS):
            k = int(np.argmax(inside > 0))
            size, far = table[index[i, k]], float(near.farthest[i, k])
            detail = (
                f"no central point inside it is in its level's range; the nearest of anchor "
                f"{size_name(size)} is {far:.1f} px from the farthest edge"
            )
            found.append(Miss("out of range", detail, size, far))
        else:
            size, best = table[index[i, ious[i].argmax()]], float(ious[i].max())
            detail = (
                f"the nearest anchor, {size_name(size)}, has IoU {best:.3f}, below {needed[i]:.3f}"
            )
            found.append(Miss("IoU too low", detail, size, best))
    return found
