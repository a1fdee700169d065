"""Max-IoU, ATSS and FCOS the plain way: a labels-by-anchors matrix, sharing no code with ours."""

import numpy as np

from assign_core import ATSS, MaxIoU

F = np.float32


def anchors_of(head, shapes, image_size):
    """(A, 5) in torchvision's order: centre x and y, width, height, level."""
    rows = []
    by_stride = (head.spacing or ("stride" if isinstance(head.rule, ATSS) else "image")) == "stride"
    offset = F(0.5 * (head.anchors_at == "centre"))
    for level, (shape, stride) in enumerate(zip(shapes, head.strides, strict=True)):
        sy, sx = F([stride, stride] if by_stride else np.array(image_size) // shape)
        gj, gi, a = np.indices((*shape, head.anchor_counts[level])).reshape(3, -1)
        x, y = (F(gi) + offset) * sx, (F(gj) + offset) * sy
        rows.append(np.column_stack([x, y, F(head.anchors[level])[a], np.full(len(a), level)]))
    return F(np.concatenate(rows))


def corners(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def areas(boxes):
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def pairwise_iou(a, b):
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clip(0).prod(2)
    return overlap / (areas(a)[:, None] + areas(b) - overlap)


def winners(scores, claimed):
    return np.where(claimed.any(0), np.where(claimed, scores, -1).argmax(0), -1)


def match_image(head, anchors, boxes):
    rule, points, levels = head.rule, anchors[:, :2], anchors[:, 4]
    ious = pairwise_iou(boxes, corners(points, anchors[:, 2:4]))  # (G, A)
    if isinstance(rule, MaxIoU):
        best = ious.max(0)
        ties = ((ious == ious.max(1, keepdims=True)) & (ious > 0)).any(0)
        positive = (best >= F(rule.high)) | (ties & rule.allow_low_quality)
        return np.where(positive, ious.argmax(0), np.where(best >= F(rule.low), -2, -1))

    gaps = points - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2  # (G, A, 2)
    edges = np.concatenate([points - boxes[:, None, :2], boxes[:, None, 2:] - points], 2)
    if isinstance(rule, ATSS):
        distances, near = (gaps * gaps).sum(2, np.float64), np.zeros(ious.shape, bool)
        for level in range(len(head.strides)):
            (own,) = np.nonzero(levels == level)
            nearest = distances[:, own].argsort(1, kind="stable")[:, : rule.topk]
            np.put_along_axis(near, own[nearest], True, 1)
        sample = ious[near].reshape(len(boxes), -1).astype(np.float64)
        if sample.shape[1] == 1:
            return np.full(len(anchors), -1)
        threshold = F(sample.mean(1)) + F(sample.std(1, ddof=1))
        return winners(ious, near & (ious >= threshold[:, None]) & (edges.min(2) > F(0.01)))

    width = anchors[:, 2]
    lower = np.where(levels == 0, 0, 4 * width)
    upper = np.where(levels == levels.max(), np.inf, 8 * width)
    claimed = (abs(gaps).max(2) < F(rule.radius) * width) & (edges.min(2) > 0)
    claimed &= (edges.max(2) > lower) & (edges.max(2) < upper)
    return winners(F(1e8) - areas(boxes)[:, None], claimed)


def matched_indices(targets, shapes, head, image_size, batch_size):
    """(B, A), as `Assignment.as_matched_indices`."""
    anchors, size = anchors_of(head, shapes, image_size), F(image_size[::-1])
    matches = np.full((batch_size, len(anchors)), -1)
    for image in np.unique(targets[:, 0]):
        labels = targets[targets[:, 0] == image]
        boxes = corners(labels[:, 2:4] * size, labels[:, 4:] * size)
        matches[int(image)] = match_image(head, anchors, boxes)
    return matches
