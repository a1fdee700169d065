"""The YOLO rules on any torch device: all levels, and many batches, in one pass with one sync.

Labels run along the last axis of every tensor. Each label carries its own batch's tables, so
batches with other grids, anchors and thresholds can share a pass.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from assign_core.arrays import Array, is_tensor
from assign_core.backends import tables as t
from assign_core.checks import (
    Limits,
    has_area,
    host_targets,
    is_centre,
    is_index,
    is_size,
    refuse_targets,
    six_columns,
)
from assign_core.collisions import KEEP, precedence
from assign_core.errors import InvalidInput
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.result import Assignment, Counts, Regions, Rows, regions
from assign_core.rules.yolo import STEPS, YOLO_RULES, cell, neighbours

MAX_BATCHES = 512  # in a pass: a slot's key has ten bits for its batch
HOST_PAIRS = 2**23  # labels times anchors: some hundreds of MB


def run(targets: Any, layout: Layout, limits: Limits) -> Assignment:
    if is_tensor(targets) and not targets.is_cpu and not targets.is_complex():
        labels = six_columns(targets.detach())
        labels = labels.float() if labels.element_size() < 4 else labels
    else:
        labels = torch.tensor(host_targets(targets))
    limits.check_labels(len(labels))
    tables = _tables_on(layout, labels.device)
    step = HOST_PAIRS // sum(layout.head.anchor_counts)
    if labels.is_cpu and len(labels) > step:  # a GPU says when it has run out; the host may not
        parts = (_Pass(part, tables, None, [layout]) for part in labels.split(step // 8))
        limits.check_rows(sum(int(part.unsettled.sum()) for part in parts))
    one = _Pass(labels, tables, None, [layout])
    (outcome,) = one.count([labels], limits)
    if isinstance(outcome, InvalidInput):
        raise outcome
    return Assignment(layout, outcome, one.fill(outcome))


def pass_key(layout: Layout) -> tuple[object, ...]:
    """Batches can share a pass if this is equal."""
    tables, head = t.tables_for(layout), layout.head
    return type(head.rule), head.collisions, len(tables.grids), len(tables.anchors), tables.width


def run_many(
    batches: Sequence[tuple[Array, Layout]], device: torch.device, limits: Limits
) -> list[Rows | InvalidInput]:
    """One pass over (float32 NumPy targets, layout) pairs of one `pass_key`.

    Each gets the NumPy rows, or the error, that it would get alone. There is one copy up and one
    down, through pinned memory, and the rows are views of the latter.
    """
    targets, layouts = zip(*batches, strict=True)
    owners = np.arange(len(batches), dtype=np.float32).repeat([len(x) for x in targets])
    tables = np.stack([_flat_tables(layout) for layout in layouts], axis=1)
    pinned = device.type == "cuda"
    sizes = [6 * len(owners), tables.size, len(owners)]
    up = torch.empty(sum(sizes), dtype=torch.float32, pin_memory=pinned)
    np.concatenate([part.ravel() for part in (*targets, tables, owners)], out=up.numpy())
    labels, table, owner = up.to(device, non_blocking=True).split_with_sizes(sizes)

    several = owner.long() if len(batches) > 1 else None
    merged = _Pass(labels.view(-1, 6), table.view(tables.shape), several, layouts)
    outcomes = merged.count(targets, limits)
    good = [counts for counts in outcomes if isinstance(counts, Counts)]
    rows, unmatched = sum(sum(c.positives) for c in good), sum(c.unmatched for c in good)
    total = Counts([rows], [0], unmatched, len(owners))
    down = merged.fill(total)
    if pinned:
        down = torch.empty(total.words, dtype=torch.int64, pin_memory=True).copy_(down)
    indices, tbox, anch, lost, images, ignored = regions(down.numpy(), total)

    results: list[Rows | InvalidInput] = []
    row = gone = 0
    for outcome, (start, end) in zip(outcomes, _spans(targets), strict=True):
        if isinstance(outcome, InvalidInput):
            results.append(outcome)
            continue
        span = slice(row, row := row + sum(outcome.positives))
        labelled = lost[gone : (gone := gone + outcome.unmatched)], images[start:end]
        own = Regions(indices[:, span], tbox[span], anch[span], *labelled, ignored)
        results.append(Rows(outcome, own))
    return results


def _spans(targets: Sequence[Array]) -> list[tuple[int, int]]:
    ends = accumulate(map(len, targets))
    return [(end - len(labels), end) for labels, end in zip(targets, ends, strict=True)]


def _nonzero(mask: Tensor, count: int) -> Tensor:
    """With its count given, this needs no sync. Some CUDA builds crash on an empty mask."""
    if count == 0:
        return mask.new_empty((0, mask.ndim), dtype=torch.int64)
    return torch.nonzero_static(mask, size=count)


@lru_cache(CACHED_LAYOUTS)
def _flat_tables(layout: Layout) -> Array:
    settings, grids, anchors, _ = t.tables_for(layout)
    shifts = STEPS * settings[t.REACH]
    return np.concatenate([settings, shifts.ravel(), grids.ravel(), anchors.T.ravel()])


@lru_cache(CACHED_LAYOUTS)
def _tables_on(layout: Layout, device: torch.device) -> Tensor:
    # A blocking copy, since any stream may read it later. Only a layout's first call pays.
    return torch.from_numpy(_flat_tables(layout)[:, None]).to(device)


class _Pass:
    """The decisions for N labels. `count` makes the one host sync; `fill` then writes the rows.

    tables: (values, batches). owner: (N,), each label's batch, or None if there is only one.
    """

    def __init__(
        self, targets: Tensor, tables: Tensor, owner: Tensor | None, layouts: Sequence[Layout]
    ) -> None:
        host = t.tables_for(layouts[0])
        self.layouts, self.owner, self.width = layouts, owner, host.width
        self.levels, n = len(host.grids), len(targets)
        self.labels = targets.float().T  # (6, N)

        tables = tables.expand(-1, n) if owner is None else tables[:, owner]
        sizes = [host.settings.size, STEPS.size, host.grids.size, host.anchors.size]
        self.settings, shifts, grids, anchors = tables.split_with_sizes(sizes)
        self.shifts = shifts.unflatten(0, STEPS.shape)  # (5, 2, N)
        self.grids = grids.unflatten(0, host.grids.shape)  # (L, 2, N)
        self.anchors = anchors.unflatten(0, host.anchors.T.shape)  # (8, anchors, N)

        # Rounding to float32 could hide a bad image or class.
        ids = targets.T[:2].double() if targets.dtype != torch.float32 else self.labels[:2]
        last = self.settings[t.LAST_IMAGE : t.LAST_CLASS + 1]
        fine = is_index(torch, ids, last) & is_centre(self.labels[2:4]) & is_size(self.labels[4:])
        self.valid = fine.all(0)

        fits, cost = self._match()
        self.centres = self.labels[2:4] * self.grids  # (L, 2, N)
        before, after = neighbours(torch, self.centres, self.grids, self.settings[t.REACH])
        groups = torch.cat([self.valid.expand(self.levels, 1, n), before, after], 1)  # (L, 5, N)
        self.claims = self.unsettled = groups[:, :, None] & self._by_level(fits)  # (L, 5, A, N)
        if (policy := int(host.settings[t.POLICY])) != KEEP:
            self._settle(policy, self._by_level(cost))

    def _by_level(self, pairs: Tensor) -> Tensor:
        return torch.unflatten(pairs[: self.levels * self.width], 0, (self.levels, 1, self.width))

    def _match(self) -> tuple[Tensor, Tensor]:
        """Whether each anchor fits each label, and the cost: (anchors, N) both."""
        rule, anchors = self.layouts[0].head.rule, self.anchors
        assert isinstance(rule, YOLO_RULES)
        w, h = self.labels[4:, None] * anchors[t.SCALE_W : t.SCALE_H + 1]
        limit, index, owned = self.settings[t.THRESHOLD], anchors[t.INDEX], anchors[t.OWNED] > 0
        fits, cost = rule.match(torch, w, h, anchors[t.MATCH_W], anchors[t.MATCH_H], limit)

        def is_best(among: Tensor) -> Tensor:
            cheapest = among & (cost == cost.where(among, torch.inf).amin(0))
            return torch.eq(index, index.where(cheapest, torch.inf).amin(0))

        if rule.takes_best:
            fits |= is_best(index >= 0)
        fits &= owned
        if any(layout.head.rescue for layout in self.layouts):
            fits |= is_best(owned) & ~fits.any(0) & (self.settings[t.RESCUE] > 0)
        return fits & has_area(self.labels[4], self.labels[5]), cost

    def _settle(self, policy: int, cost: Tensor) -> None:
        """Leave one claim a slot. It works on the mask, so that the count is still one sync."""
        centres = self.centres[:, None]
        cells = cell(torch, centres, self.shifts, self.grids[:, None] - 1)  # (L, 5, 2, N)
        gi, gj = cells.long().unbind(2)
        image = self.labels[0].long() + (0 if self.owner is None else self.owner << 25)
        keys = (image << 28 | gj << 14 | gi).where(self.valid, -1).flatten(1)  # (L, 5 * N)
        slot = torch.searchsorted(keys.sort().values, keys)[:, None].expand(-1, self.width, -1)

        tx, ty = (centres - cells)[:, :, None].unbind(3)
        src = torch.arange(self.labels.shape[1], device=cost.device)
        group = torch.arange(len(STEPS), device=cost.device)[:, None, None]
        *ranks, order = precedence(policy, cost, tx, ty, src)
        shape = self.claims.shape
        claims = self.claims.transpose(1, 2).flatten(2)  # (L, A, 5 * N)
        # A label can claim one slot twice; its earlier row stays.
        for rank in (*ranks, order * len(STEPS) + group):
            worst = torch.inf if rank.is_floating_point() else torch.iinfo(rank.dtype).max
            rank = rank.expand(shape).transpose(1, 2).flatten(2).where(claims, worst)
            best = rank.scatter_reduce(2, slot, rank, "amin", include_self=False)
            claims = claims & (rank == best.gather(2, slot))
        self.claims = claims.unflatten(2, (shape[1], shape[3])).transpose(1, 2)

    def count(self, targets: Sequence[Array], limits: Limits) -> list[Counts | InvalidInput]:
        """The sizes of each batch's result, or its error. Refused batches leave the pass."""
        rows = self.claims.sum((1, 2), dtype=torch.int16)  # (L, N); at most 5 * 64
        self.unmatched = ~rows.any(0)
        columns = [self.unmatched[None], self.valid[None], rows]
        if self.unsettled is not self.claims:  # the limit is on these
            columns.append(self.unsettled.sum((1, 2), dtype=torch.int16))
        tally = torch.cat(columns)
        if self.owner is None:
            totals = tally.sum(1, keepdim=True)
        else:
            totals = self.owner.new_zeros(len(tally), len(targets))
            totals.index_add_(1, self.owner, tally.long())

        outcomes: list[Counts | InvalidInput] = []
        for (unmatched, valid, *sizes), labels, layout, (start, end) in zip(
            totals.T.tolist(), targets, self.layouts, _spans(targets), strict=True
        ):
            try:
                if valid < len(labels):
                    refuse_targets(labels, layout.batch_size, layout.head.num_classes)
                limits.check_rows(sum(sizes[-self.levels :]))
                positives = sizes[: self.levels]
                outcomes.append(Counts(positives, [0] * self.levels, unmatched, len(labels)))
            except InvalidInput as error:
                self.claims[..., start:end] = self.unmatched[start:end] = False
                outcomes.append(error)
        return outcomes

    def fill(self, counts: Counts) -> Tensor:
        """The buffer of a result that holds the rows of all batches, one batch after another."""
        claims = _nonzero(self.claims, sum(counts.positives))
        if self.owner is not None:
            claims = claims[self.owner[claims[:, 3]].argsort(stable=True)]
        level, group, a, src = claims.T
        labels, grids = self.labels.T[src], self.grids[level, :, src]  # (M, 6), (M, 2)

        buffer = claims.new_empty(counts.words)
        out = regions(buffer, counts)
        torch.mul(labels[:, 2:].unflatten(1, (2, 2)), grids[:, None], out=out.tbox.view(-1, 2, 2))
        cells = cell(torch, out.tbox[:, :2], self.shifts[group, :, src], grids - 1)
        out.tbox[:, :2] -= cells
        out.indices[0::4] = labels.T[:2]  # b, tcls
        out.indices[1::4] = claims.T[2:]  # a, src
        out.indices[2:4] = cells.T.flip(0)  # gj, gi
        out.anch[:] = self.anchors[t.GRID_W : t.GRID_H + 1, level * self.width + a, src].T
        out.unmatched[:] = _nonzero(self.unmatched, counts.unmatched)[:, 0]
        out.images[:] = self.labels[0]
        if self.owner is not None:  # count each batch's labels from its own first
            first = torch.searchsorted(self.owner, self.owner)
            for labels in (out.indices[-1], out.unmatched):
                labels -= first[labels]
        return buffer
