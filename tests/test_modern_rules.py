"""Max-IoU, ATSS and FCOS. The comparisons with their originals are in tests/peers."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch

from assign_core import ATSS, FCOS, Head, InvalidInput, Limits, MaxIoU, assign
from assign_core.checks import ROW_BYTES
from assign_core.training import AssignCollate
from assign_proto import assign_pb2 as pb
from assign_proto.heads import head_from_message
from tests import modern_reference
from tests.support import SHAPES, YOLOV5, assert_identical, assert_same, random_targets

PRESETS = pytest.mark.parametrize(
    "head", [pytest.param(Head.preset(name), id=name) for name in ("retinanet", "atss", "fcos")]
)
GRIDS = ((80, 80), (40, 40), (20, 20), (10, 10), (5, 5))
HUGE_GRIDS = tuple((16_384 >> level,) * 2 for level in range(5))


def from_pixels(boxes, size=64):
    """Targets of image 0 from (x1, y1, x2, y2) rows."""
    rows = [(0, 0, (a + c) / 2, (b + d) / 2, c - a, d - b) for a, b, c, d in boxes]
    return np.array(rows, np.float32) / size


def strip(rule, *boxes, anchor=16):
    """The matches of four square anchors, centred on x = 8, 24, 40, 56 and y = 8."""
    head = Head([[(anchor, anchor)]], [16], rule, anchors_at="centre", spacing="stride")
    result = assign(from_pixels(boxes), [(1, 4)], head, image_size=(64, 64))
    return result.as_matched_indices()[0].tolist()


def test_max_iou_by_hand():
    wide = (0, 0, 32, 16)  # IoU 1/2 with two anchors
    assert strip(MaxIoU(), wide) == [0, 0, -1, -1]
    assert strip(MaxIoU(0.6, 0.5, allow_low_quality=False), wide) == [-2, -2, -1, -1]
    assert strip(MaxIoU(0.7, 0.6, allow_low_quality=False), wide) == [-1, -1, -1, -1]
    assert strip(MaxIoU(0.7, 0.6), wide) == [0, 0, -1, -1]  # both tie for its best
    assert strip(MaxIoU(), wide, wide) == [0, 0, -1, -1]  # the first label wins a tie


def test_a_rescued_anchor_goes_to_its_own_best_label():
    # The speck's best is anchor 1. The other label overlaps that more, though below `low`.
    speck, other = (26, 4, 28, 6), (0, 0, 20, 16)
    assert strip(MaxIoU(), other) == [0, -1, -1, -1]
    assert strip(MaxIoU(), speck, other) == [1, 1, -1, -1]


def test_atss_by_hand():
    # IoUs 0.8, 1/8, 0, 0: the mean plus the deviation is 0.61.
    assert strip(ATSS(), (0, 0, 20, 16)) == [0, -1, -1, -1]
    # Anchors 1 and 2 tie for the nearest, and with their equal IoUs both reach the threshold.
    assert strip(ATSS(topk=2), (20, 0, 44, 16)) == [-1, 0, 0, -1]
    # Anchors 0 and 2 tie for second place, and the left one is the candidate.
    assert strip(ATSS(topk=2), (0, 0, 48, 16)) == [0, 0, -1, -1]


def test_fcos_by_hand():
    assert strip(FCOS(), (0, 0, 64, 16)) == [-1, 0, 0, -1]  # 24 px from the centre is too far
    assert strip(FCOS(radius=2), (0, 0, 64, 16), (20, 0, 40, 16)) == [0, 1, 0, 0]  # 40 is an edge
    # Areas of 402 and 400 are equal in torchvision's float32, so the first wins.
    assert strip(FCOS(), (0, 0, 25.125, 16), (0, 0, 25, 16)) == [0, 0, -1, -1]


def random_case(seed):
    """A small head of any shape, with labels that are crowded, tied, empty or off the image."""
    rng = np.random.default_rng(seed)
    low = rng.choice([0.05, 0.25, 0.4])
    rule = (
        MaxIoU(low + rng.choice([0, 0.1, 0.25]), low, rng.random() < 0.8),
        ATSS(rng.choice([1, 2, 5, 9, 9, 30])),
        FCOS(rng.choice([0.5, 1.5, 100])),
    )[seed % 3]
    strides = rng.choice([4, 7, 8.5]) * 2 ** np.arange(rng.integers(1, 4))
    whole = rng.random() < 0.5
    anchors = [s * np.exp(rng.normal(0.7, 0.9, (rng.integers(1, 4), 2))) for s in strides]
    head = Head(
        [np.ceil(level) if whole else level for level in anchors],
        strides,
        rule,
        anchors_at=("corner", "centre")[rng.integers(2)],
        spacing=(None, "stride", "image")[rng.integers(3)],
    )
    size = (128, 64) if whole else tuple(rng.integers(5, 150, 2).tolist())
    n = rng.integers(1, 40)
    boxes = np.column_stack(
        [rng.uniform(-0.01, 1.01, (n, 2)), np.exp(rng.uniform(-5, 0.6, (n, 2)))]
    )
    if whole:
        boxes = (np.round(boxes * 32) / 32).clip(0, (1, 1, 2, 2))
    targets = np.column_stack([rng.integers(3, size=(n, 2)), boxes]).astype(np.float32)
    return targets[rng.integers(n, size=n)], head, size


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(30_000), marks=pytest.mark.long)])
def test_agrees_with_the_full_matrix(seeds):
    for seed in seeds:
        targets, head, size = random_case(seed)
        result = assign(targets, head.grids(size), head, image_size=size, batch_size=4)
        expected = modern_reference.matched_indices(targets, result.shapes, head, size, 4)
        np.testing.assert_array_equal(result.as_matched_indices(), expected, f"seed {seed}")


def test_every_route_agrees(any_assign):
    for seed in range(30):
        targets, head, size = random_case(seed)
        result = any_assign(torch.from_numpy(targets), head.grids(size), head, image_size=size)
        expected = assign(targets, head.grids(size), head, image_size=size)
        assert_same(result, expected)
        assert result.as_matched_indices().dtype == torch.int64
        assert_identical(result.as_matched_indices(), expected.as_matched_indices())


@pytest.mark.parametrize(("field", "rule"), [("max_iou", MaxIoU), ("atss", ATSS), ("fcos", FCOS)])
def test_unset_fields_on_the_wire_are_the_defaults(field, rule):
    message = pb.Head(levels=[pb.Level(stride=8, anchors=[32, 16])], **{field: {}})
    assert head_from_message(message) == Head([[(32, 16)]], [8], rule())
    message.spacing = 3
    with pytest.raises(InvalidInput, match="spacing is 3"):
        head_from_message(message)


@PRESETS
def test_collate_on_grids_that_do_not_divide_the_image(head):
    targets, size = random_targets(0, 20, images=2), (200, 336)
    *_, result = AssignCollate(lambda _: (torch.empty(3, 3, *size), targets), head)([])
    assert result.shapes == ((25, 42), (13, 21), (7, 11), (4, 6), (2, 3))
    expected = modern_reference.matched_indices(targets, result.shapes, head, size, 3)
    np.testing.assert_array_equal(result.as_matched_indices(), expected)


@PRESETS
def test_rows(head):
    targets = random_targets(0, 200)
    result = pickle.loads(pickle.dumps(assign(targets, GRIDS, head)))
    assert len(result.unmatched) > 0
    matched = np.concatenate([level.src for level in result.levels])
    assert result.unmatched.tolist() == sorted(set(range(200)) - set(matched))
    for i, (objects, backgrounds) in enumerate(zip(*result.masks(), strict=True)):
        level, labels = result.levels[i], targets[result.levels[i].src]
        np.testing.assert_array_equal(level[:4], objects.nonzero())  # in the mask's own order
        np.testing.assert_array_equal(result.ignored[i], (~objects & ~backgrounds).nonzero())
        np.testing.assert_array_equal([level.b, level.tcls], labels.T[:2])
        corner = np.float32([level.gi, level.gj, 0 * level.b, 0 * level.b]).T
        assert_identical(level.tbox, labels[:, 2:] * np.float32(GRIDS[i][0]) - corner)
        assert_identical(level.anch, np.float32(head.anchors[i])[level.a] / head.strides[i])


@PRESETS
@pytest.mark.parametrize("size", [(0, 0), (0, 0.5), (1e-30, 0.5)])
def test_a_label_without_area_changes_nothing(head, size):
    label = [0, 0, 0.5, 0.5, 0.2, 0.3]
    result = assign([label, [0, 0, 0.5, 0.5, *size]], GRIDS, head)
    assert result.unmatched.tolist() == [1]
    assert_identical(result.as_matched_indices(), assign([label], GRIDS, head).as_matched_indices())


@PRESETS
def test_no_labels_and_bad_labels(head, any_assign):
    result, anchors = any_assign([], GRIDS, head), 8525 * head.anchor_counts[0]
    assert result.as_matched_indices().shape == (0, anchors)
    assert_identical(result.as_matched_indices(batch_size=2), np.full((2, anchors), -1))
    with pytest.raises(InvalidInput, match=r"row 0, column 2.*pixels"):
        any_assign([[0, 0, 320, 240, 50, 40]], GRIDS, head)
    with pytest.raises(InvalidInput, match="batch_size is 2"):
        any_assign([[2, 0, 0.5, 0.5, 0.1, 0.1]], GRIDS, head, batch_size=2)


def test_matched_indices_of_a_yolo_rule():
    targets = [[1, 0, 0.2, 0.2, 0.1, 0.1], [0, 0, 0.5, 0.5, 0.1, 0.1], [1, 0, 0.7, 0.7, 0.1, 0.1]]
    with pytest.raises(InvalidInput, match="collisions"):
        assign(targets, SHAPES, YOLOV5).as_matched_indices()
    result = assign(targets, SHAPES, YOLOV5.replace(collisions="first"))
    assert [set(image) for image in result.as_matched_indices().tolist()] == [{-1, 0}, {-1, 0, 1}]
    with pytest.raises(InvalidInput, match="later images"):
        result.as_matched_indices(batch_size=1)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: MaxIoU(0.4, 0.5), "low is 0.5, above high"),
        (lambda: MaxIoU(low=0), "low is 0"),
        (lambda: MaxIoU(allow_low_quality="no"), "True or False"),
        (lambda: ATSS(0), "topk is 0"),
        (lambda: ATSS(10**6), "past the limit"),
        (lambda: FCOS(float("nan")), "radius is nan"),
        (lambda: Head(None, [8], FCOS()), "needs anchors"),
        (lambda: Head.preset("atss", collisions="last"), "takes no collisions"),
        (lambda: Head.preset("fcos", rescue=True), "takes no rescue"),
        (lambda: Head.preset("fcos", anchors_at="edge"), "anchors_at is 'edge'"),
        (lambda: Head.preset("fcos", spacing=8), "spacing is 8"),
        (lambda: Head.preset("yolov5", anchors_at="centre"), "takes no anchors_at"),
        (lambda: assign([], GRIDS, Head.preset("fcos"), image_size=(9, 9)), "more cells than"),
    ],
)
def test_refuses(build, cause):
    with pytest.raises(InvalidInput, match=cause):
        build()


@PRESETS
def test_the_row_limit_counts_ignored_slots(head):
    targets = random_targets(0, 50)
    counts = assign(targets, GRIDS, head).counts
    needed = (sum(counts.positives) + sum(counts.ignored)) * ROW_BYTES
    assert assign(targets, GRIDS, head, limits=Limits(max_reply_bytes=needed)).counts == counts
    with pytest.raises(InvalidInput, match="max_reply_bytes"):
        assign(targets, GRIDS, head, limits=Limits(max_reply_bytes=needed - 1))


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()


@PRESETS
def test_huge_grids_and_indices_cost_nothing(head, request):
    # Whole pixels that float32 holds exactly, so moving by whole coarse cells changes nothing.
    boxes = np.array([(300, 310, 364, 350), (330, 320, 340, 332), (200, 200, 500, 420)])
    near = assign(from_pixels(boxes, 1024), head.grids((1024, 1024)), head)
    targets = from_pixels(boxes + 1000 * 128, 2**17)
    targets[:, 0] = 2**24
    peak = request.getfixturevalue("peak_megabytes")
    far = assign(targets, HUGE_GRIDS, head)
    assert peak() < 1
    for ours, theirs, stride in zip(far.levels, near.levels, head.strides, strict=True):
        moved = 1000 * 128 // stride
        assert (ours.b == 2**24).all()
        np.testing.assert_array_equal(
            ours[1:6], (theirs.a, theirs.gj + moved, theirs.gi + moved, *theirs[4:6])
        )


@pytest.mark.parametrize(
    ("head", "count", "shapes"),
    [
        (Head.preset("retinanet"), 500_000, GRIDS),  # the same slots again and again
        (Head([[(32, 32)]], [8], MaxIoU()), 1, HUGE_GRIDS[:1]),  # every anchor ties for the best
        (Head([[(1, 1)]], [0.25], FCOS(1e6), spacing="stride"), 1, HUGE_GRIDS[:1]),
        (Head.preset("atss", rule=ATSS(256)), 500_000, GRIDS),
    ],
)
def test_floods_are_refused_before_the_allocation(head, count, shapes, request):
    targets = np.tile(np.float32([0, 0, 0.5, 0.5, 1, 1]), (count, 1))
    assign([], shapes, head)
    peak = request.getfixturevalue("peak_megabytes")
    with pytest.raises(InvalidInput, match="max_reply_bytes"):
        assign(targets, shapes, head)
    assert peak() < 64


def test_more_claims_than_first_had_room():
    head, targets = Head([[(8, 8)]], [8], FCOS(100)), [[0, 0, 0.5, 0.5, 1, 1]]
    assert assign(targets, [(80, 80)], head).counts.positives == [79 * 79]


@PRESETS
def test_ten_thousand_labels_in_one_image(head):
    targets = random_targets(0, 10_000, images=1)
    assert len(assign(targets, GRIDS, head).unmatched) < 9_000
