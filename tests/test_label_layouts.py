"""How the readers find a data set's parts: lists of images, descriptions and image files."""

import numpy as np
import pytest
from PIL import Image

from assign_core import InvalidInput
from assign_core.formats import read_labels
from tests.label_files import BOX, CLEAN, SAMPLE, assert_rows, coco, write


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


def test_a_labels_txt_with_rows_is_a_label_file(root):
    dataset = read_labels(write(root, {"labels.txt": BOX}))
    assert (dataset.images, dataset.names) == (["labels"], {})


def test_a_broken_data_yaml_nearby_is_reported(root):
    [problem] = read_labels(write(root, {"data.yaml": "names: [", "a.txt": BOX})).problems
    assert "not valid YAML" in problem.cause


def test_paths_from_another_machine(root):
    files = {"train/labels/a.txt": BOX, "valid/labels/b.txt": BOX}
    files["data.yaml"] = "train: /no/such/train/images\nval: val.txt"
    files["val.txt"] = "C:\\set\\valid\\images\\b.jpg"
    dataset = read_labels(write(root, files) / "data.yaml")
    assert (dataset.images, len(dataset.labels)) == (["a", "b"], 2)
    [problem] = dataset.problems
    assert f"read {root / 'train/labels'} in its place" in problem.cause


def test_images_pair_with_labels_in_other_spellings(root):
    write(root, {"Labels/a.png.txt": BOX, "Images/.keep": ""})
    Image.new("RGB", (40, 20)).save(root / "Images/a.png")
    assert read_labels(root).sizes.tolist() == [[40, 20]]


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"a.json": coco({"bbox": [90, 45, 20, 10]}), "info.txt": "v2"}, "Read as COCO JSON"),
        ({"a.txt": BOX, "a.json": "{}", "b.json": "{}"}, "2 .json files left out"),
        ({"train/labels/a.txt": BOX, "valid/b.txt": BOX}, "valid left out"),
    ],
)
def test_stray_files_do_not_hide_the_labels(root, files, note):
    dataset = read_labels(write(root, files))
    assert_rows(dataset, CLEAN[:1])
    assert note in dataset.notes[0]


def test_only_well_known_names_are_not_labels(root):
    files = {"LICENSE.txt": "MIT", "README.roboflow.txt": "Exported", "license_plate_1.txt": BOX}
    dataset = read_labels(write(root, files))
    assert (dataset.images, dataset.problems) == (["license_plate_1"], [])


@pytest.mark.parametrize(
    "description",
    [
        "train: train/images\nval: valid/images",
        "train: ../train/images\nval: ../valid/images\ntest:",
        "path: /no/such/place\ntrain: [train\\images, valid/images]\nval: train/images",
        "train: train/images\nval: val.txt",
    ],
)
def test_data_yaml_paths(root, description):
    files = {"train/labels/a.txt": BOX, "valid/labels/b.txt": BOX, "other/labels/c.txt": BOX}
    files |= {"val.txt": "./valid/images/b.jpg\n", "data.yaml": description + "\nnames: [no]"}
    dataset = read_labels(write(root, files) / "data.yaml")
    assert (dataset.images, dataset.names, dataset.problems) == (["a", "b"], {0: "no"}, [])


def test_a_missing_split_is_reported(root):
    files = {"labels/train/a.txt": BOX, "data.yaml": "train: images/train\nval: images/val"}
    [problem] = read_labels(write(root, files) / "data.yaml").problems
    assert "val is images/val, which does not exist" in problem.cause


def test_another_set_s_yaml_further_up_is_ignored(root):
    files = {"pets.yaml": "train: pets\nnames: [cat]", "pets/a.txt": BOX, "cars/a.txt": BOX}
    assert read_labels(write(root, files) / "pets").names == {0: "cat"}
    assert read_labels(root / "cars").names == {}


def test_the_sample_reads_alike_by_every_path():
    paths = (SAMPLE, SAMPLE / "data.yaml", SAMPLE / "labels", SAMPLE / "images")
    first, *others = map(read_labels, paths)
    assert (len(first.images), len(first.pictures), len(first.problems)) == (6, 6, 2)
    for other in others:
        np.testing.assert_array_equal(other.targets((640, 640)), first.targets((640, 640)))
        assert other.names == first.names
