"""Recorded outputs of the originals, on both backends and over gRPC."""

import numpy as np
import pytest

from tests.support import VECTORS, assert_matches_vector, load_vector, vector_id

COLUMNS = ("b", "a", "gj", "gi", "tcls", "src")


def as_sorted_rows(columns):
    return sorted(np.column_stack(columns).tolist())


@pytest.mark.parametrize("path", VECTORS, ids=vector_id)
def test_vector(path, any_assign):
    vector, head = load_vector(path)
    inputs = vector["targets"], vector["shapes"]
    result = any_assign(*inputs, head, image_size=vector["image_size"])

    matched = np.concatenate([vector[f"src_{i}"] for i in range(len(result.levels))])
    assert result.unmatched.tolist() == sorted(set(range(len(inputs[0]))) - set(matched))
    if "tbox_0" in vector:
        assert_matches_vector(result, vector)
        return

    # Darknet lists its rows in another order, and before it settles collisions.
    for i, level in enumerate(result.levels):
        assert as_sorted_rows(level[:6]) == as_sorted_rows([vector[f"{c}_{i}"] for c in COLUMNS])
    if "keep_0" in vector:
        head = head.replace(collisions="first" if head.anchors is None else "last")
        for i, level in enumerate(any_assign(*inputs, head, image_size=result.image_size).levels):
            kept = [vector[f"{c}_{i}"][vector[f"keep_{i}"]] for c in COLUMNS]
            assert as_sorted_rows(level[:6]) == as_sorted_rows(kept)
