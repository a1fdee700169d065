"""How the readers find a data set's parts: lists of images, descriptions and image files."""

import numpy as np
import pytest
from PIL import Image

from assign_core import InvalidInput
from assign_core.formats import read_labels
from tests.label_files import BOX, write


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a" / "set"


def picture(path, width):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (width, 10)).save(path, "PNG")


@pytest.mark.parametrize("path", ["data.yaml", "train.txt"])
def test_odd_lines_of_an_image_list_cost_no_others(root, path):
    lines = ["gone/x.jpg", "# mine", '"./images/a.jpg"', "images/Thumbs.db", "/c/ds/images/b.avif"]
    files = {"labels/a.txt": BOX, "labels/b.txt": BOX, "train.txt": "\n".join(lines), "val.txt": ""}
    dataset = read_labels(
        write(root, files | {"data.yaml": "train: train.txt\nval: val.txt"}) / path
    )
    assert (dataset.images, len(dataset.labels)) == (["a", "b"], 2)
    assert [(p.line, p.dropped) for p in dataset.problems] == [(1, True), (4, False)]


def test_a_label_file_titled_with_its_image_is_no_list(root):
    assert len(read_labels(write(root, {"a.txt": "a.jpg\nb.jpg\n" + BOX})).labels) == 1


@pytest.mark.parametrize("place", ["data/obj.data", "cfg/obj.data"])
def test_darknet_s_obj_data_names_the_images_and_classes(root, place):
    files = {
        place: "classes= 2\ntrain  = data/train.txt\nnames = data/obj.names\nbackup = backup/",
        "data/train.txt": "data/obj/a.jpg",
        "data/obj.names": "cat\ndog",
        "data/coco.names": "person\nbicycle",
        "data/obj/a.txt": BOX,
        "data/other/z.txt": BOX,
    }
    dataset = read_labels(write(root, files) / place)
    assert (dataset.images, dataset.names, dataset.problems) == (["a"], {0: "cat", 1: "dog"}, [])
    assert read_labels(root / "data").names == dataset.names


def test_data_yaml_wins_over_other_yaml_files(root):
    files = {"args.yaml": "val: true", "coco.yaml": "names: [person]", "data.yaml": "names: [cat]"}
    dataset = read_labels(write(root, files | {"a.txt": BOX}))
    assert dataset.names == {0: "cat"}
    assert "data.yaml, not" in dataset.notes[0]


@pytest.mark.parametrize(
    ("labels", "images", "given"),
    [
        ("labels/{}", "images/{}", "images"),
        ("labels/{}", "images/{}", "images/train"),
        ("labels/{}", "photos/{}", "photos"),
        ("{}/labels", "photos/{}/images", "photos"),
    ],
)
def test_each_split_gets_its_own_image(root, labels, images, given):
    for split, width in ("train", 20), ("val", 30):
        write(root, {labels.format(split) + "/a.txt": BOX})
        picture(root / images.format(split) / "a.png", width)
    assert read_labels(root, images=root / given).sizes[:, 0].tolist() == [20, 30]


def test_an_images_folder_without_the_images_is_refused(root):
    with pytest.raises(InvalidInput, match="holds none of the images, such as 'a'"):
        read_labels(write(root, {"a.txt": BOX, "empty/.keep": ""}), images=root / "empty")


def test_letter_case_does_not_part_an_image_from_its_labels(root):
    write(root, {"labels/img_1.txt": BOX, "labels/b.txt": BOX})
    for name, width in ("IMG_1.PNG", 20), ("b.png", 30), ("B.png", 40):
        picture(root / "images" / name, width)
    dataset = read_labels(root)
    assert dataset.images == ["B", "b", "img_1"]
    np.testing.assert_array_equal(dataset.sizes[:, 0], [40, 30, 20])
