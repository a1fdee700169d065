"""The search for anchors: a repeatable k-medoids on a histogram of sizes, then a local polish.

Label sizes become weighted points, so the cost does not grow with the data set. On a coarse
histogram, anchors are picked from the points and swapped until no swap helps, which gets past the
local optima that k-means stops in. On a fine one, each anchor then walks uphill in shrinking steps.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from assign_core.arrays import Array

Score: TypeAlias = Callable[[Array, Array], Array]
"""(K, 2) anchors and (2, P) sizes, float32 pixels, to (K, P) scores from 0; higher is better."""

COARSE, FINE = 0.16, 0.04  # bin widths, in the logarithm of a side
CANDIDATES, RESTARTS, FINALISTS = 500, 11, 3
CLOSE = 0.1  # a label this near an anchor, in the logarithm, needs no other
DIRECTIONS = np.array([(x, y) for x in (0, -1, 1) for y in (0, -1, 1)], np.float32)  # stay first


class Points(NamedTuple):
    sizes: Array  # (2, P) float32: the geometric mean of each bin's widths and heights
    weights: Array  # (P,) float32: its share of the labels


def histograms(sizes: Array) -> tuple[Points, Points]:
    """Coarse and fine points for (N, 2) positive sizes in pixels."""
    logs = np.log(np.maximum(sizes.T, 0.01, order="C"))
    fine = _binned(logs, np.full(len(sizes), 1 / len(sizes)), FINE)
    return _binned(np.log(fine.sizes), fine.weights, COARSE), fine


def _binned(logs: Array, weights: Array, width: float) -> Points:
    x, y = ((logs - logs.min()) / width).astype(np.intp)
    bins = x * (y.max() + 1) + y
    totals = np.bincount(bins, weights)
    used = totals > 0
    means = [np.bincount(bins, side * weights)[used] / totals[used] for side in logs]
    return Points(np.exp(means).astype(np.float32), totals[used].astype(np.float32))


def total(anchors: Array, points: Points, score: Score) -> float:
    return float(score(anchors, points.sizes).max(axis=0) @ points.weights)


def search(sizes: Array, count: int, score: Score) -> Array:
    """At most `count` anchors for (N, 2) sizes; fewer if those leave every label close to one."""
    coarse, fine = histograms(sizes)
    # The heaviest points, and an even sample of the others for the outliers' sake.
    order = np.argsort(-coarse.weights, kind="stable")
    heavy, light = order[: CANDIDATES // 2], order[CANDIDATES // 2 :]
    options = coarse.sizes.T[np.append(heavy, light[:: 1 + 2 * len(light) // CANDIDATES])]
    scores = score(options, coarse.sizes)  # (C, P)

    greedy: list[int] = []
    while len(greedy) < min(count, len(options)) and not _all_close(options[greedy], coarse):
        totals = _totals_with(greedy, scores, coarse)
        totals[greedy] = -1
        greedy.append(int(totals.argmax()))
    starts = [greedy]
    if not _all_close(options[greedy], coarse):
        rng = np.random.default_rng(0)
        starts += [rng.permutation(len(options))[:count].tolist() for _ in range(RESTARTS)]
    picks = sorted({_swapped(start, scores, coarse) for start in starts})
    rough = [polish(options[list(pick)], coarse, score, (0.08,)) for pick in picks]
    rough.sort(key=lambda anchors: -total(anchors, fine, score))
    finished = [
        polish(anchors, fine, score, (0.1, 0.05, 0.025, 0.01)) for anchors in rough[:FINALISTS]
    ]
    return max(finished, key=lambda anchors: total(anchors, fine, score))


def _totals_with(chosen: list[int], scores: Array, points: Points) -> Array:
    """(C,): the total score if each candidate joined the chosen ones."""
    return np.maximum(scores, scores[chosen].max(axis=0, initial=0)) @ points.weights


def _swapped(chosen: list[int], scores: Array, points: Points) -> tuple[int, ...]:
    """Replace each anchor in turn by the best candidate, until a whole round changes none."""
    settled = 0
    while settled < len(chosen):
        old, *others = chosen
        totals = _totals_with(others, scores, points)
        better = totals.max() > totals[old] + 1e-6
        chosen = [*others, int(totals.argmax()) if better else old]
        settled = 1 if better else settled + 1
    return tuple(sorted(chosen))


def _all_close(anchors: Array, points: Points) -> bool:
    apart = np.abs(np.log(anchors)[:, :, None] - np.log(points.sizes)).max(axis=1)
    return bool((apart.min(axis=0, initial=np.inf) < CLOSE).all())


def polish(anchors: Array, points: Points, score: Score, steps: tuple[float, ...]) -> Array:
    """Move one anchor at a time by each of `steps`, in the logarithm, while that helps."""
    anchors = anchors.copy()
    scores = score(anchors, points.sizes)
    for step in steps:
        moves = np.exp(DIRECTIONS * np.float32(step))
        k = settled = 0
        while settled < len(anchors):
            scores[k] = 0
            trials = score(anchors[k] * moves, points.sizes)
            totals = np.maximum(trials, scores.max(axis=0)) @ points.weights
            best = totals.argmax() if totals.max() > totals[0] + 2e-6 else 0
            anchors[k], scores[k] = anchors[k] * moves[best], trials[best]
            k, settled = (k + 1) % len(anchors), 0 if best else settled + 1
    return anchors
