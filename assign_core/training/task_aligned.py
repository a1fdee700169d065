"""Task-Aligned assignment (TOOD, Feng et al. 2021), in the form that YOLOv8, 11 and 26 train with.

Shapes: B images, A anchors, C classes, M padded labels an image, N labels, P positives.
A slot is image * A + anchor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from assign_core.checks import MAX_INDEX, count, number
from assign_core.errors import InvalidInput
from assign_core.training.task_aligned_cells import Tiles, cut, find_grids, find_windows
from assign_core.training.task_aligned_checks import Labels, check_shapes, read_checked

CIOU_EPS = 1e-7
LOW_BITS = 2**32 - 1
# Pairs scored at a time: what stays in a CPU's cache, and enough to outlast a GPU's launches.
CPU_PAIRS, GPU_PAIRS = 2**16, 2**20


class Positives(NamedTuple):
    """The foreground anchors, ordered by image and then by anchor."""

    image: Tensor  # (P,) int64
    anchor: Tensor  # (P,) int64
    gt_index: Tensor  # (P,) int64: the label's place among the image's M
    cls: Tensor  # (P,) int64
    xyxy: Tensor  # (P, 4): the label's box
    weight: Tensor  # (P,): the target score


class TaskAligned(torch.nn.Module):
    """A replacement for ultralytics 8.4.190's TaskAlignedAssigner, with no (B, M, A) tensor.

    1. A label's candidates are the anchors whose centre is strictly inside its box, after sides
       shorter than the second stride are raised to it.
    2. overlap = max(0, CIoU(label, prediction)); metric = score^alpha * overlap^beta.
    3. A label claims its `topk` candidates of largest metric above 0. Ties: the lower anchor.
    4. An anchor claimed more than once goes to the label of largest overlap, even one that did
       not claim it. Ties: the lower label.
    5. If `topk2` differs from `topk`, a label keeps its best `topk2` anchors, as in step 3.
    6. weight = metric * largest overlap / (largest metric + eps), over the label's anchors.
    """

    def __init__(
        self,
        topk: int = 13,
        num_classes: int = 80,
        alpha: float = 1.0,
        beta: float = 6.0,
        stride: Sequence[float] | None = None,
        eps: float = 1e-9,
        topk2: int | None = None,
    ) -> None:
        super().__init__()
        self.topk = count("topk", topk, 1024)
        self.topk2 = count("topk2", topk2 or topk, 1024)
        self.num_classes = count("num_classes", num_classes, MAX_INDEX)
        self.alpha, self.beta = number("alpha", alpha, 0, 100), number("beta", beta, 0, 100)
        self.eps = number("eps", eps, 0, 1)
        strides = (8, 16, 32) if stride is None else stride
        if not np.iterable(strides) or len(strides) == 0:
            raise InvalidInput(f"stride is {stride!r}; it must list the levels' strides")
        self.stride = [number("stride", value, 1, MAX_INDEX) for value in strides]

    def forward(
        self,
        pd_scores: Tensor,
        pd_bboxes: Tensor,
        anc_points: Tensor,
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        mask_gt: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Class (B, A), box (B, A, 4), scores (B, A, C), foreground (B, A), label index (B, A).

        Takes what `positives` takes. As in the original, background anchors carry the class and
        box of their image's label 0, or class C and zeros if M is 0.
        """
        found = self.positives(pd_scores, pd_bboxes, anc_points, gt_labels, gt_bboxes, mask_gt)
        images, anchors, classes = pd_scores.shape
        slot = found.image * anchors + found.anchor
        if gt_labels.shape[1] == 0:
            gt_labels = gt_labels.new_full((images, 1, 1), classes, dtype=torch.int64)
            gt_bboxes = gt_bboxes.new_zeros(images, 1, 4)

        gt_index = slot.new_zeros(images, anchors)
        gt_index.view(-1).index_copy_(0, slot, found.gt_index)
        cls = gt_labels[:, 0].long().clamp(min=0).repeat(1, anchors)
        cls.view(-1).index_copy_(0, slot, found.cls)
        xyxy = gt_bboxes.detach()[:, 0].repeat(1, anchors).view(images, anchors, 4)
        xyxy.view(-1, 4).index_copy_(0, slot, found.xyxy)
        foreground = slot.new_zeros(images, anchors, dtype=torch.bool)
        foreground.view(-1).index_fill_(0, slot, True)
        scores = large_zeros(pd_scores.shape, found.weight)
        scores.view(-1).index_copy_(0, slot * classes + found.cls, found.weight)
        return cls, xyxy, scores, foreground, gt_index

    @torch.no_grad()
    def positives(
        self,
        pd_scores: Tensor,
        pd_bboxes: Tensor,
        anc_points: Tensor,
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        mask_gt: Tensor,
    ) -> Positives:
        """The foreground anchors alone. Five host syncs, and a sixth for step 5.

        pd_scores: (B, A, C), after the sigmoid. pd_bboxes: (B, A, 4) xyxy, input pixels.
        anc_points: (A, 2) centres in pixels, level by level and row by row.
        gt_labels: (B, M, 1) classes. gt_bboxes: (B, M, 4) xyxy. mask_gt: (B, M, 1), 0 for padding.
        """
        inputs = pd_scores, pd_bboxes, anc_points, gt_labels, gt_bboxes, mask_gt
        check_shapes(inputs, self.num_classes)
        image, gt_index = mask_gt[..., 0].nonzero().T
        cls, xyxy = gt_labels[image, gt_index, 0], gt_bboxes[image, gt_index]
        labels = Labels(image, gt_index, cls, xyxy.float().T.contiguous())

        tiles = self._candidates(labels, anc_points, pd_scores)  # step 1
        slot, bid = settle(*self._claims(labels, tiles, pd_scores, pd_bboxes))  # steps 2 to 4
        overlap, label = read_bids(bid)
        metric = self._metric(pd_scores, slot, cls[label], overlap)
        if self.topk2 != self.topk:  # step 5
            (kept,) = is_top(self.topk2, label, metric).nonzero().T
            slot, label, overlap, metric = slot[kept], label[kept], overlap[kept], metric[kept]

        maxima = group_max(torch.stack([overlap, metric]), label, len(cls))  # step 6
        top_overlap, top_metric = maxima.gather(1, label.expand(2, -1))
        weight = (metric * top_overlap / (top_metric + self.eps)).nan_to_num_(0)  # eps may be 0
        return Positives(
            image=image[label],
            anchor=slot % len(anc_points),
            gt_index=gt_index[label],
            cls=cls[label].long(),
            xyxy=xyxy.index_select(0, label),
            weight=weight.to(torch.promote_types(pd_scores.dtype, pd_bboxes.dtype)),
        )

    def _candidates(self, labels: Labels, centres: Tensor, pd_scores: Tensor) -> Tiles:
        """Also checks the inputs' values, in the sync that fetches the number of tiles."""
        low, high = labels.corners.split(2)
        middle, reach = (low + high) / 2, (high - low).clamp(min=self.stride[:2][-1]) / 2
        windows = find_windows(find_grids(centres), labels.image, middle - reach, middle + reach)
        counts = windows.tile_counts(self._lanes)
        total = read_checked(counts.sum(), labels, pd_scores)
        return cut(windows, self._lanes, counts, total)

    @property
    def _lanes(self) -> int:
        """Cells a tile: at least topk, which the shortlist in `_claims` relies on."""
        return max(16, self.topk * 3 // 2)

    def _claims(
        self, labels: Labels, tiles: Tiles, pd_scores: Tensor, pd_bboxes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The claims' slots and bids (0: no claim), and every slot's best bid, claim or not."""
        lanes, cls = self._lanes, labels.cls.long()
        lane = torch.arange(lanes, dtype=torch.float32, device=cls.device)[:, None]
        overlaps, metrics = lane.new_empty(2, lanes, len(tiles.label))
        best_bid = cls.new_zeros(pd_scores.shape[:2].numel())
        predicted = pd_bboxes.reshape(-1, 4)
        step = (CPU_PAIRS if cls.is_cpu else GPU_PAIRS) // lanes
        for start in range(0, len(tiles.label), step):
            part = tiles.select(span := slice(start, start + step))
            slot = part.slots(lane)  # (lanes, step)
            boxes = [side.index_select(0, slot.view(-1)).view_as(slot) for side in predicted.T]
            own = labels.corners.gather(1, part.label.expand(4, -1))
            overlap = ciou(own.unbind(), [side.float() for side in boxes])
            overlaps[:, span] = overlap.nan_to_num_(0).clamp_(min=0)
            metric = self._metric(pd_scores, slot, cls[part.label], overlap)
            torch.mul(metric, part.holds(lane), out=metrics[:, span])
            best_bid.scatter_reduce_(0, slot.view(-1), bids(overlap, part.label).view(-1), "amax")

        # The k-th best of a label's lane maxima is at most its k-th best metric, and seldom far
        # below it. That leaves little more than k pairs a label to sort.
        bar = group_max(metrics, tiles.label, len(cls)).topk(self.topk, 0, sorted=False).values
        bar = bar.amin(0).clamp_(min=2.0**-149)  # the least float32 above 0
        tile, at = (metrics >= bar[tiles.label]).T.nonzero().T
        short = tiles.select(tile)
        claimed = is_top(self.topk, short.label, metrics[at, tile])
        return short.slots(at), bids(overlaps[at, tile], short.label) * claimed, best_bid

    def _metric(self, pd_scores: Tensor, slot: Tensor, cls: Tensor, overlap: Tensor) -> Tensor:
        score = pd_scores.take(torch.add(cls.long(), slot, alpha=self.num_classes))
        # The power is taken in the scores' own precision, which is how the original rounds.
        return power(overlap, self.beta).mul_(power(score, self.alpha)).nan_to_num_(0)


def ciou(label: Sequence[Tensor], predicted: Sequence[Tensor]) -> Tensor:
    """Complete IoU (Zheng et al. 2020) of (x1, y1, x2, y2) boxes. `predicted` has the full shape.

    Small overlaps are differences of nearly equal terms, so the order of operations matters.
    """
    (x1, y1, x2, y2), (px1, py1, px2, py2) = label, predicted
    w, h, pw, ph = x2 - x1, y2 - y1 + CIOU_EPS, px2 - px1, (py2 - py1).add_(CIOU_EPS)
    common = px2.minimum(x2).sub_(px1.maximum(x1)).clamp_(min=0)
    common *= py2.minimum(y2).sub_(py1.maximum(y1)).clamp_(min=0)
    iou = common.div_((pw * ph).add_(w * h).sub_(common).add_(CIOU_EPS))

    diagonal = px2.maximum(x2).sub_(px1.minimum(x1)).square_()
    diagonal.add_(py2.maximum(y2).sub_(py1.minimum(y1)).square_()).add_(CIOU_EPS)
    distance = (px1 + px2).sub_(x1).sub_(x2).square_()
    distance.add_((py1 + py2).sub_(y1).sub_(y2).square_()).div_(4)

    aspect = pw.div_(ph).atan_().sub_((w / h).atan_()).square_().mul_(4 / math.pi**2)
    aspect *= aspect / (1 - iou).add_(aspect).add_(CIOU_EPS)
    return iou.sub_(distance.div_(diagonal).add_(aspect))


def power(values: Tensor, exponent: float) -> Tensor:
    """Padded, as torch rounds the elements after the last full CPU vector differently.

    That would split exact ties, and training amplifies even a last bit.
    """
    padded = torch.nn.functional.pad(values.flatten(), (0, -values.numel() % 64))
    return padded.pow(exponent)[: values.numel()].view_as(values)


def bids(overlap: Tensor, label: Tensor) -> Tensor:
    """One int64 that orders by overlap, then by lower label: floats >= 0 sort as their bits do."""
    return torch.add(LOW_BITS - label, overlap.view(torch.int32), alpha=2**32)


def read_bids(bid: Tensor) -> tuple[Tensor, Tensor]:
    return (bid >> 32).int().view(torch.float32), ~bid & LOW_BITS


def settle(slot: Tensor, bid: Tensor, best_bid: Tensor) -> tuple[Tensor, Tensor]:
    """The claimed slots, ascending, and the bid that takes each."""
    taken = torch.zeros_like(best_bid).scatter_reduce_(0, slot, bid, "amax")
    contested = (bid > 0) & (bid < taken[slot])
    taken.scatter_reduce_(0, slot, best_bid[slot] * contested, "amax")
    (slot,) = taken.nonzero().T
    return slot, taken[slot]


def is_top(k: int, label: Tensor, metric: Tensor) -> Tensor:
    """Whether each pair is among its label's best k with a metric above 0. Ties: the earlier."""
    keys, order = ((label << 32) - metric.view(torch.int32)).add_(LOW_BITS).sort(stable=True)
    ranked = keys >> 32
    top = torch.ones_like(label, dtype=torch.bool)
    top[k:] = ranked[k:] != ranked[:-k]
    return torch.empty_like(top).scatter_(0, order, top) & (metric > 0)


def group_max(values: Tensor, label: Tensor, labels: int) -> Tensor:
    """(rows, labels): each label's maximum in each row of `values`, or 0."""
    index = label.expand_as(values)
    return values.new_zeros(len(values), labels).scatter_reduce_(1, index, values, "amax")


def large_zeros(shape: torch.Size, like: Tensor) -> Tensor:
    """NumPy asks the system for huge pages that are already zero; torch faults in small ones."""
    if not like.is_cpu or shape.numel() == 0:
        return like.new_zeros(shape)
    memory = np.zeros(shape.numel() * like.element_size(), np.uint8)
    return torch.from_numpy(memory).view(like.dtype).view(shape)
