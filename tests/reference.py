"""The YOLO rules and options as slow, plain loops. It shares no code with the engine."""

import numpy as np

from assign_core import CenterCell, ShapeIoU, SizeRatio

f32 = np.float32


def cost(head, size, anchor, level, shapes, image_size):
    w, h = size
    if isinstance(head.rule, SizeRatio):
        (rows, columns), stride = shapes[level], f32(head.strides[level])
        rw, rh = w * f32(columns) / (anchor[0] / stride), h * f32(rows) / (anchor[1] / stride)
        return max(rw, f32(1) / rw, rh, f32(1) / rh)
    if isinstance(head.rule, ShapeIoU):
        p, q = anchor[0] / f32(image_size[1]), anchor[1] / f32(image_size[0])
        overlap = min(w, p) * min(h, q)
        return -(overlap / (p * q + w * h - overlap))
    return 0


def fitting(head, size, shapes, image_size):
    """{(level, a): cost} of the anchors that take a label of this size."""
    if min(size) <= 0:
        return {}
    table, masks = head.as_table()
    table, rule = np.array(table, f32), head.rule
    owned = {(level, a): k for level, mask in enumerate(masks) for a, k in enumerate(mask)}
    costs = {at: cost(head, size, table[k], at[0], shapes, image_size) for at, k in owned.items()}
    if isinstance(rule, SizeRatio):
        fits = [at for at in owned if costs[at] < f32(rule.anchor_t)]
    elif isinstance(rule, CenterCell):
        fits = list(owned) if float(min(size)) >= rule.min_size else []
    else:
        best = np.argmin([cost(head, size, anchor, 0, shapes, image_size) for anchor in table])
        limit = np.inf if rule.iou_thresh is None else f32(rule.iou_thresh)
        fits = [at for at, k in owned.items() if k == best or -costs[at] > limit]
    if head.rescue and not fits:
        _, best = min((costs[at], k) for at, k in owned.items())
        fits = [at for at, k in owned.items() if k == best]
    return {at: costs[at] for at in fits}


def points(gx, gy, columns, rows, reach):
    """{group: point} of the cells that take a centre."""
    found = {0: (gx, gy)}
    tests = [gx, gy, columns - gx, rows - gy]
    moved = [(gx - reach, gy), (gx, gy - reach), (gx + reach, gy), (gx, gy + reach)]
    for group, (test, point) in enumerate(zip(tests, moved, strict=True), 1):
        if test % 1 < reach and test > 1:
            found[group] = point
    return found


@np.errstate(all="ignore")
def reference_rows(targets, shapes, head, image_size):
    """For each level, its rows in order: [b, a, gj, gi, tcls, src, *tbox]."""
    claims = []
    for src, (image, cls, cx, cy, w, h) in enumerate(targets):
        for (level, a), price in fitting(head, (w, h), shapes, image_size).items():
            rows, columns = map(f32, shapes[level])
            gx, gy = cx * columns, cy * rows
            for group, (x, y) in points(gx, gy, columns, rows, f32(head.rule.reach)).items():
                gi, gj = int(np.clip(int(x), 0, columns - 1)), int(np.clip(int(y), 0, rows - 1))
                tx, ty = gx - f32(gi), gy - f32(gj)
                distance = (tx - f32(0.5)) ** 2 + (ty - f32(0.5)) ** 2
                rank = {"last": (-src,), "best_fit": (price, distance, src)}
                rank = (*rank.get(head.collisions, (src,)), group)
                row = [int(image), a, gj, gi, int(cls), src, tx, ty, w * columns, h * rows]
                claims.append(((level, group, a, src), rank, row))
    if head.collisions != "keep":
        slots = {}
        for claim in sorted(claims, key=lambda claim: claim[1]):
            slots.setdefault((claim[0][0], *claim[2][:4]), claim)
        claims = slots.values()
    return [
        [row for order, _, row in sorted(claims) if order[0] == level]
        for level in range(len(shapes))
    ]
