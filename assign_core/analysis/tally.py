"""One pass over a data set that counts positives and slots, and keeps no rows."""

from dataclasses import dataclass

import numpy as np

from assign_core.analysis.batches import batches, claims, run
from assign_core.arrays import Array
from assign_core.formats.dataset import Progress
from assign_core.layout import Layout
from assign_core.result import Level
from assign_core.rules import YoloRule


@dataclass(eq=False)
class Tally:
    by_label: Array  # (L, N) int32: positives
    by_anchor: list[Array]  # for each level, (A,) positives
    fitting: int = 0  # labels that claim a slot, whether or not they keep it
    owners: int = 0  # labels that claim a slot that nothing else claims
    positive_slots: int = 0
    ignored_slots: int = 0
    contested_slots: int = 0  # claimed more than once


def tally(targets: Array, layout: Layout, progress: Progress) -> Tally:
    head = layout.head
    # Then the rows are the claims, and a second call would only repeat them.
    keeps_all = isinstance(head.rule, YoloRule) and head.collisions == "keep"
    total = Tally(
        np.zeros((len(layout.shapes), len(targets)), np.int32),
        [np.zeros(anchors, np.int64) for anchors in head.anchor_counts],
    )
    for rows in progress(batches(targets), "Assigning"):
        batch = targets[rows].copy()
        batch[:, 0] = image = np.unique(batch[:, 0], return_inverse=True)[1]
        result = run(batch, layout)
        claimed = result if keeps_all else claims(batch, layout)
        owner = np.zeros(len(batch), bool)
        for k, (level, claim) in enumerate(zip(result.levels, claimed.levels, strict=True)):
            anchors = head.anchor_counts[k]
            total.by_label[k, rows] = np.bincount(level.src, minlength=len(batch))
            total.by_anchor[k] += np.bincount(level.a, minlength=anchors)
            claim = claim if keeps_all else claim._replace(b=image[claim.src])
            distinct, sole = _sole_claims(claim, (anchors, *layout.shapes[k]), len(batch))
            owner[sole] = True
            total.contested_slots += distinct - len(sole)
            total.positive_slots += distinct if keeps_all else len(level.b)
        total.fitting += len(batch) - claimed.counts.unmatched
        total.owners += int(owner.sum())
        total.ignored_slots += sum(result.counts.ignored)
    return total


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
