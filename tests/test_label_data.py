"""The readers, the audit and the anchors on real data sets."""

import tarfile

import numpy as np
import pytest

from assign_core.analysis import audit, fit_anchors
from assign_core.formats import read_labels
from tests.support import DATA, YOLOV5, needs_data

pytestmark = needs_data


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")

    def read(path, sizes=None):
        name = path.partition("/")[0]
        if not (root / name).exists():
            with tarfile.open(DATA / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        own = root / name / "sizes.csv"
        return read_labels(root / path, sizes=own if own.exists() else sizes)

    return read


@pytest.mark.parametrize(
    ("path", "images", "labels", "problems"),
    [
        ("coco128", 128, 929, 0),
        ("coco-val2017", 5_000, 36_335, 0),
        ("coco-val2017/val2017.txt", 5_000, 36_335, 0),
        ("visdrone2019-val", 548, 38_759, 0),
        ("visdrone2019-train-extremes", 8, 2_638, 4),  # duplicates
        ("coco100-polygons/config.yaml", 100, 746, 1),  # no val split
        ("roboflow-cracks/data.yaml", 2_299, 15_243, 24),  # class 3 with nc: 3
        ("roboflow-ships/data.yaml", 513, 708, 189),  # undeclared classes; a misnamed split
        ("labelimg-barcodes/dataset.yaml", 52, 308, 1),  # nc against the names
        ("cvat-voc100/yolo_format/obj.data", 100, 273, 0),
        ("voc2012-xml-sample", 84, 190, 0),
        ("bccd-voc-xml", 364, 4_888, 0),
    ],
)
def test_every_set_reads(real, path, images, labels, problems):
    dataset = real(path)
    assert (len(dataset.images), len(dataset.labels)) == (images, labels)
    assert len(dataset.problems) == problems


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("coco128", (5, [3_715, 4_603, 3_558], 11_390, 454, 2)),
        ("coco-val2017", (216, [143_538, 195_328, 147_634], 463_944, 21_089, 409)),
        ("visdrone2019-val", (1_606, [254_248, 80_700, 11_033], 288_052, 47_127, 5_062)),
    ],
)
def test_the_counts_of_build_targets(real, path, counts):
    found = audit(real(path), YOLOV5)
    slots = found.slots.positive, found.slots.contested, found.without_own_slot
    assert (len(found.unmatched), found.positives, *slots) == counts


def outcome(dataset):
    found = audit(dataset, YOLOV5)
    return found.positives, found.slots, found.by_anchor, found.by_size, found.what_if[:5]


def test_copies_in_other_formats_agree(real, tmp_path):
    assert (
        outcome(read_labels(DATA / "coco128_instances_train2017.json"))[:3]
        == outcome(real("coco128"))[:3]
    )

    coco, voc = real("cvat-voc100/coco_format_v1"), real("cvat-voc100/pascalvoc_format")
    np.savetxt(tmp_path / "sizes.csv", np.column_stack([voc.images, voc.sizes]), "%s", ",")
    yolo = real("cvat-voc100/yolo_format", tmp_path / "sizes.csv")
    assert outcome(yolo) == outcome(coco) == outcome(voc)
    by_class = [sorted(audit(dataset, YOLOV5).by_class) for dataset in (yolo, coco, voc)]
    assert by_class[0] == by_class[1] == by_class[2]


@pytest.mark.parametrize(
    ("path", "fitness", "lost"), [("coco-val2017", 0.6906, 178), ("visdrone2019-val", 0.7692, 11)]
)
def test_anchors_reach_those_of_kmean_anchors(real, path, fitness, lost):
    dataset = real(path)
    after = fit_anchors(dataset, YOLOV5).after
    assert after.fitness >= fitness
    assert after.lost <= lost + 0.0005 * len(dataset.labels)
