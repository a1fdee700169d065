"""assign_dataset, audit, explain and plot, for every rule."""

import json
from collections import Counter

import numpy as np
import pytest

from assign_core import ATSS, Head, MaxIoU, SizeRatio, assign
from assign_core.analysis import (
    assign_dataset,
    audit,
    audits,
    batches,
    explain,
    modern_steps,
    plot,
    summary,
)
from assign_core.analysis.pictures import CENTRE, NEIGHBOUR
from assign_core.presets import PRESETS
from tests.label_files import in_memory
from tests.support import YOLOV5, random_targets

HEADS = {name: PRESETS[name] for name in ("yolov1", "yolov3", "yolov4", "yolov4-tiny", "yolov5")}
HEADS |= {name: PRESETS[name] for name in ("retinanet", "atss", "fcos")}
HEADS["options"] = YOLOV5.replace(rule=SizeRatio(reach=1), collisions="best_fit", rescue=True)
HEADS["strict"] = Head.preset("retinanet", rule=MaxIoU(allow_low_quality=False))
HEADS["centred"] = Head.preset("retinanet", rule=ATSS(topk=20), anchors_at="centre")
every_head = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
SIZE = (416, 416)


def crowd(n=150, images=4):
    targets = random_targets(1, n, images)
    targets[:, 2:4] = 0.02 + targets[:, 2:4] / 3  # close enough to contest slots
    targets[::50, 4] = 0
    return in_memory(targets)


def engine(targets, head, size=SIZE):
    return assign(targets, head.grids(size), head, image_size=size)


def slots(result):
    """(level, b, a, gj, gi, src) of every row."""
    return [
        (k, *map(int, row))
        for k, level in enumerate(result.levels)
        for row in zip(*level[:4], level.src, strict=True)
    ]


@every_head
def test_batches_give_the_rows_of_one_call(head, monkeypatch):
    monkeypatch.setattr(batches, "LARGE", 20)
    monkeypatch.setattr(batches, "CACHE_FRIENDLY", 20)
    dataset = crowd()
    rows, whole = assign_dataset(dataset, head, SIZE), engine(dataset.targets(SIZE), head)
    assert sorted(slots(rows)) == sorted(slots(whole))
    assert rows.unmatched.tolist() == whole.unmatched.tolist()
    np.testing.assert_array_equal(np.hstack(rows.ignored), np.hstack(whole.ignored))


@every_head
def test_audit_against_counting_by_hand(head):
    dataset = crowd(2_200, images=60)  # more than one batch
    targets, found = dataset.targets(SIZE), audit(dataset, head, SIZE)
    result = engine(targets, head)
    assert found.positives == result.counts.positives
    assert found.unmatched.tolist() == result.unmatched.tolist()

    claims = [(*row[:5], i) for i in range(2_200) for row in slots(engine(targets[[i]], head))]
    times = Counter(claim[:5] for claim in claims)
    fitting, owners = {c[5] for c in claims}, {c[5] for c in claims if times[c[:5]] == 1}
    objects, backgrounds = result.masks()
    assert found.slots == (
        sum(mask.sum() for mask in objects),
        sum(mask.sum() for mask in backgrounds),
        sum(result.counts.ignored),
        sum(count > 1 for count in times.values()),
    )
    assert found.slots.contested > 0
    assert found.without_own_slot == len(fitting - owners)
    assert found.best_possible_recall == len(fitting) / 2_200
    for row, miss in zip(found.unmatched, found.misses, strict=True):
        assert (miss.cause == "crowded out") == (row in fitting)
        assert (miss.cause == "no area") == (targets[row, 4] == 0)

    for groups in (found.by_class, found.by_size):
        assert np.sum([group.positives for group in groups], 0).tolist() == found.positives
        assert sum(group.unmatched for group in groups) == len(found.unmatched)
    assert found.by_class[1].positives == [(level.tcls == 1).sum() for level in result.levels]
    if head.anchors:
        assert found.by_anchor[0].positives == (result.levels[0].a == 0).sum()
    json.dumps(found.as_json(), allow_nan=False)


def test_what_if_tries_sizes_that_the_strides_divide():
    dataset = crowd()
    what_if = audit(dataset, YOLOV5, (352, 416)).what_if[0]
    assert what_if.change == "image size 192x224"
    assert what_if.positives == audit(dataset, YOLOV5, (192, 224)).positives


def test_costly_what_ifs_are_estimated_on_a_large_set(monkeypatch):
    dataset = in_memory(random_targets(4, 12_000, 1_200))
    exact = audit(dataset, HEADS["fcos"])
    monkeypatch.setattr(audits, "WHAT_IF_LABELS", 7_000)
    sampled = audit(dataset, HEADS["fcos"])
    assert (exact.what_if_sample, sampled.what_if_sample) == (1, pytest.approx(0.5, abs=0.05))
    assert sampled.positives == exact.positives
    for ours, whole in zip(sampled.what_if, exact.what_if, strict=True):
        assert sum(ours.positives) == pytest.approx(sum(whole.positives), rel=0.05)
    assert "estimated" in summary.what_if(sampled).columns[0]
    assert audit(dataset, YOLOV5).what_if_sample == 1


def test_what_if_equals_auditing_so():
    dataset = crowd()
    what_if = {row.change: row[1:] for row in audit(dataset, YOLOV5, (384, 640)).what_if}
    for change, head, size in [
        ("image size 768x1280", YOLOV5, (768, 1280)),
        ("image size 576x960", YOLOV5, (576, 960)),
        ("anchor_t 6", YOLOV5.replace(rule=SizeRatio(6)), (384, 640)),
        ("rescue", YOLOV5.replace(rescue=True), (384, 640)),
    ]:
        other = audit(dataset, head, size)
        assert what_if[change] == (len(other.unmatched), other.positives)
    assert what_if["refit anchors"][0] < len(audit(dataset, YOLOV5, (384, 640)).unmatched)


@pytest.mark.parametrize(
    ("name", "pixels", "cause", "detail"),
    [
        ("yolov5", (3, 3), "too small", "10x13, is 4.33x as high; anchor_t is 4"),
        ("yolov5", (400, 8), "too thin", "6.45x as wide as the nearest anchor, 62x45"),
        ("yolov4-tiny", (10, 14), "best anchor is in no mask", "anchor 0 (10x14) has IoU 1.000"),
        ("yolov1", (3, 30), "too small", "0.0047 of the input, < 0.005"),
        ("fcos", (3, 3), "between points", "2.5 px outside"),
        ("atss", (3, 3), "between points", "2.5 px outside"),
        ("fcos", (600, 10), "out of range", "px from the farthest edge"),
        ("strict", (16, 16), "IoU too low", "has IoU 0.250, below 0.500"),
    ],
)
def test_causes(name, pixels, cause, detail):
    dataset = in_memory([0, 0, 332 / 640, 332 / 640, *np.divide(pixels, 640)])
    [label] = audit(dataset, HEADS[name]).unmatched_labels()
    assert (label.file, label.line, (label.width, label.height)) == ("0.txt", 1, pixels)
    assert label.miss.cause == cause
    assert detail in label.miss.detail
    assert explain(dataset, HEADS[name]).labels[0].unmatched == label.miss


def test_the_anchor_in_no_mask_is_named():
    unused = audit(crowd(), HEADS["yolov4-tiny"]).unused_anchors
    assert (None, 0, (10, 14), 0) in unused


def test_the_worked_example():
    boxes = [
        (2, 0.23471, 0.63425, 0.30464, 0.1611),
        (3, 0.08736, 0.6415, 0.11682, 0.21073),
        (3, 0.86652, 0.63158, 0.10384, 0.19088),
        (2, 0.69091, 0.65983, 0.21684, 0.24738),
        (2, 0.95464, 0.64647, 0.09072, 0.13514),
        (2, 0.69473, 0.9872, 0.17866, 0.0256),
        (3, 0.87034, 0.98758, 0.13743, 0.02484),
    ]
    found = explain(in_memory([(0, *box) for box in boxes]), YOLOV5)
    assert (found.pairs[0], found.positives[0]) == (4, 12)
    fifth = found.labels[4].levels[0]
    assert fifth.box == pytest.approx([76.3712, 51.7176, 7.2576, 10.8112])
    assert [step.score for step in fifth.anchors] == pytest.approx([6.653, 3.629, 3.760], abs=1e-3)
    assert [step.fits for step in fifth.anchors] == [False, True, True]
    joined = [(step.group, step.gi, step.gj) for step in fifth.cells if step.joins]
    assert joined == [("centre", 76, 51), ("left", 75, 51), ("down", 76, 52)]
    assert found.labels[6].levels[0].cells[4].why == "the grid ends there"


@every_head
def test_explanations_agree_with_the_rows(head):
    dataset = crowd(60, images=1)
    found, result = explain(dataset, head, SIZE), engine(dataset.targets(SIZE), head)
    rows = []
    for i, label in enumerate(found.labels):
        assert (label.unmatched is not None) == (i in result.unmatched)
        for k, level in enumerate(label.levels):
            rows += [(k, 0, *row[:3], i) for row in level.rows]
            claimed = {slot[:3] for slot in level.rows + level.lost}
            fitting = [step.a for step in level.anchors if step.fits]
            cells = {(a, c.gj, c.gi) for a in fitting for c in level.cells if c.joins}
            assert cells <= claimed if level.cells[0].group == "nearest" else cells == claimed
            for step in level.anchors:  # the numbers must tell the engine's decision
                passes = any(word in step.why for word in ("best of all", "rescued", " > "))
                passes |= " < " in step.why if "ratio" in step.why else " >= " in step.why
                passes = (passes and "not centred" not in step.why) or "label's best" in step.why
                if label.pixels[2] and "farthest" not in step.why:
                    assert passes == step.fits, step
    assert sorted(rows) == sorted(slots(result))
    json.dumps(found.as_json(), allow_nan=False)


@pytest.mark.parametrize("name", ["atss", "centred"])
def test_atss_s_candidates_and_threshold_give_its_claims(name):
    layout = batches.layout_at(HEADS[name], (200, 336))
    targets = random_targets(2, 300)
    targets[:150, 2:4] = (targets[:150, 2:4] * (84, 50)).round() / (84, 50)  # ties in distance
    levels = [modern_steps.nearest(layout, targets, k) for k in range(5)]
    threshold = ATSS.threshold(np.hstack([near.iou for near in levels]).T)[:, None]
    ours = {
        (k, i, near.a[i, j], near.gj[i, j], near.gi[i, j], i)
        for k, near in enumerate(levels)
        for i, j in np.argwhere((near.iou >= threshold) & (near.inside > 0.01))
    }
    assert ours == set(slots(batches.claims(targets, layout)))


def test_explain_names_the_winner_of_a_slot():
    dataset = in_memory([[0, 0, 0.503, 0.503, 0.05, 0.05], [0, 1, 0.504, 0.504, 0.055, 0.05]])
    [first] = explain(dataset, YOLOV5.replace(collisions="last"), line=1).labels
    assert first.unmatched.cause == "crowded out"
    assert [slot.to_line for level in first.levels for slot in level.lost] == [2] * 21


@every_head
def test_no_labels(head):
    dataset = in_memory([])
    assert audit(dataset, head).as_json()["positives"] == [0] * len(head.strides)
    assert explain(dataset, head).labels == []
    assert len(plot(dataset, head).axes) == len(head.strides)


@pytest.mark.parametrize(
    ("name", "centre", "neighbours"),
    [
        ("yolov5", (324, 164), {(316, 164), (324, 172)}),  # cells' middles
        ("fcos", (320, 168), {(328, 168), (320, 160), (328, 160)}),  # points on cells' corners
    ],
)
def test_plot_colours_the_cells_where_they_lie(name, centre, neighbours):
    from matplotlib.colors import to_hex

    dataset = in_memory([0, 0, 323 / 640, 165 / 640, 14 / 640, 14 / 640])
    drawn = {
        to_hex(shapes.get_facecolor()[0]): {
            tuple(p.vertices[:4].mean(0)) for p in shapes.get_paths()
        }
        for shapes in plot(dataset, HEADS[name]).axes[0].collections
        if len(shapes.get_facecolor())
    }
    assert (drawn[CENTRE], drawn[NEIGHBOUR]) == ({centre}, neighbours)
