"""Inputs for Task-Aligned assigners, for the benchmark and the tests. Needs no peer."""

import torch
from torch.nn.utils.rnn import pad_sequence

STRIDES = (8, 16, 32)


def anchor_centres(size, strides=STRIDES):
    """(A, 2): the x and y of every cell of a (height, width) image."""
    axes = [[(torch.arange(-(-side // s)) + 0.5) * s for side in size] for s in strides]
    return torch.cat([torch.cartesian_prod(ys, xs).flip(1) for ys, xs in axes])


def padded_labels(targets, images, size):
    """(classes, xyxy boxes, validity) from (N, 6) normalized targets."""
    targets = torch.as_tensor(targets)
    middle, sides = (targets[:, 2:] * torch.tensor(size[::-1] * 2)).split(2, 1)
    rows = torch.cat([targets[:, 1:2], middle - sides / 2, middle + sides / 2], 1)
    padded = pad_sequence([rows[targets[:, 0] == i] for i in range(images)], batch_first=True)
    classes, boxes = padded.split([1, 4], 2)
    return classes, boxes, (boxes.sum(2, keepdim=True) > 0).float()


def trained_like(centres, labels, num_classes, seed=0):
    """(scores, boxes): each anchor predicts a noisy copy of its nearest label."""
    generator = torch.Generator().manual_seed(seed)
    shape = len(labels[0]), len(centres)
    scores = torch.rand(*shape, num_classes, generator=generator).mul_(0.02)
    predicted = torch.cat([centres - 8, centres + 8], 1).repeat(shape[0], 1, 1)
    for i, (classes, boxes, valid) in enumerate(zip(*labels, strict=True)):
        classes, boxes = classes[valid[:, 0] > 0], boxes[valid[:, 0] > 0]
        if len(boxes):
            nearest = torch.cdist(centres, (boxes[:, :2] + boxes[:, 2:]) / 2).argmin(1)
            sides = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)[nearest]
            predicted[i] = boxes[nearest] + 0.1 * sides * torch.randn(
                sides.shape, generator=generator
            )
            confidence = torch.rand(len(centres), 1, generator=generator)
            scores[i].scatter_(1, classes[nearest].long(), 0.1 + 0.8 * confidence)
    return scores, predicted


def trained_like_inputs(targets, images, size=(640, 640), strides=STRIDES, num_classes=80, seed=0):
    """The six arguments of an assigner."""
    centres, labels = anchor_centres(size, strides), padded_labels(targets, images, size)
    return *trained_like(centres, labels, num_classes, seed), centres, *labels
