"""One pass over a data set that counts positives and slots, and keeps no rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from assign_core.analysis.batches import batches, claims, each, run
from assign_core.arrays import Array
from assign_core.formats.dataset import Progress
from assign_core.layout import Layout
from assign_core.result import Level
from assign_core.rules import YoloRule


class Tally(NamedTuple):
    by_label: Array  # (L, N) int32: positives
    by_anchor: Array  # (L, most A): positives
    fitting: int  # labels that claim a slot, whether or not they keep it
    owners: int  # labels that claim a slot that nothing else claims
    positive_slots: int
    ignored_slots: int
    contested_slots: int  # claimed more than once


def tally(targets: Array, layout: Layout, progress: Progress) -> Tally:
    parts = batches(targets)
    done = each(partial(_of_batch, layout), targets, parts)
    by_label, *others = zip(*[next(done) for _ in progress(parts, "Assigning")], strict=True)
    return Tally(np.hstack(by_label), *map(sum, others))


def _of_batch(layout: Layout, targets: Array) -> Tally:
    head, batch = layout.head, targets.copy()
    batch[:, 0] = image = np.unique(batch[:, 0], return_inverse=True)[1]
    result = run(batch, layout)
    # Then the rows are the claims, and a second call would only repeat them.
    keeps_all = isinstance(head.rule, YoloRule) and head.collisions == "keep"
    claimed = result if keeps_all else claims(batch, layout)

    owner, distinct, uncontested = np.zeros(len(batch), bool), 0, 0
    for claim, anchors, grid in zip(claimed.levels, head.anchor_counts, layout.shapes, strict=True):
        claim = claim if keeps_all else claim._replace(b=image[claim.src])
        slots, sole = _sole_claims(claim, (anchors, *grid), len(batch))
        owner[sole] = True
        distinct, uncontested = distinct + slots, uncontested + len(sole)
    levels, widest = result.levels, max(head.anchor_counts)
    return Tally(
        by_label=np.array([np.bincount(x.src, minlength=len(batch)) for x in levels], np.int32),
        by_anchor=np.array([np.bincount(x.a, minlength=widest) for x in levels]),
        fitting=len(batch) - claimed.counts.unmatched,
        owners=int(owner.sum()),
        positive_slots=distinct if keeps_all else sum(result.counts.positives),
        ignored_slots=sum(result.counts.ignored),
        contested_slots=distinct - uncontested,
    )


def _sole_claims(level: Level, shape: tuple[int, ...], labels: int) -> tuple[int, Array]:
    """The number of different slots, and the label of each slot that is claimed once."""
    bits = labels.bit_length()
    # The label rides in the low bits, since sorting values is several times faster than argsort.
    keys = level.b.copy()
    for size, index in zip((*shape, 1 << bits), (*level[1:4], level.src), strict=True):
        keys *= size
        keys += index
    keys.sort()
    slots = keys >> bits
    edges = np.ones(len(keys) + 1, bool)
    np.not_equal(slots[1:], slots[:-1], out=edges[1:-1])
    return int(np.count_nonzero(edges)) - 1, keys[edges[:-1] & edges[1:]] & ((1 << bits) - 1)
