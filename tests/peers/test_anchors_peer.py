"""fit_anchors against the installed kmean_anchors, on sizes that it was not tuned on."""

import numpy as np
import pytest

from benchmarks.anchors import SETS, as_dataset, judge, ours, theirs
from benchmarks.workloads import synthetic_image


@pytest.mark.parametrize("name", SETS)
def test_at_least_as_fit(name):
    rng = np.random.default_rng(5)
    images = [synthetic_image(rng, name) for _ in range(SETS[name] // 8)]
    dataset = as_dataset(images)
    (fitness, lost), (peer_fitness, peer_lost) = (
        judge(anchors, images) for anchors in (ours(dataset), theirs(images))
    )
    assert fitness >= peer_fitness
    assert lost <= peer_lost + 0.0005 * len(dataset.labels)
