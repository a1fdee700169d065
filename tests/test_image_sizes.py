"""Image sizes from tables and headers, and the letterbox that they give."""

import numpy as np
import pytest
from PIL import Image

from assign_core import InvalidInput
from assign_core.formats import read_labels
from tests.label_files import BOX, coco, write


def test_round_thousands_are_read_unless_they_could_be_decimals(root):
    files = {"a.txt": BOX, "b.txt": BOX, "s.csv": "a;4.000;3.000\nb;64.000;64.000"}
    dataset = read_labels(write(root, files), sizes=root / "s.csv")
    assert (dataset.sizes[0].tolist(), [p.line for p in dataset.problems]) == ([4000, 3000], [2])


def test_a_sizes_file_may_have_lost_its_leading_zeros(root):
    files = {"007.txt": BOX, "01.txt": BOX, "1.txt": BOX, "s.csv": "7,30,10\n1,20,10"}
    sizes = read_labels(write(root, files), sizes=root / "s.csv").sizes
    np.testing.assert_array_equal(sizes, [[30, 10], [np.nan] * 2, [20, 10]])


def test_sizes_come_from_headers_turned_upright(root):
    write(root, {f"labels/{name}.txt": BOX for name in "abd"} | {"images/d.png": "broken"})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(root / "images/a.jpg", exif=exif)
    for name in "bc":
        Image.new("RGB", (40, 20)).save(root / f"images/{name}.png")
    dataset = read_labels(root / "images")
    np.testing.assert_array_equal(dataset.sizes, [[20, 40], [40, 20], [40, 20], [np.nan] * 2])
    assert "1 image without a label file" in dataset.notes[0]
    assert "Assuming square images for 1 of 4" in dataset.notes[1]
    assert [p.file for p in dataset.problems] == [str(root / "images/d.png")]


@pytest.mark.parametrize(
    "table",
    [
        "image,width,height\na.b.jpg,1920,1080\n",
        "a.b,1920,1080",
        "image width height\nA.B.txt 1920 1080",
        "image_id,file_name,img_h,img_w\n7,a.b.jpg,1080,1920",
        "image,bbox_width,bbox_height,image_width,image_height\na.b.jpg,5,5,1920,1080",
        "class_name,filename,width,height\ncat,a.b.jpg,1920,1080",
        "path,height_px,width_px\na.b.jpg,1080,1920",
        "\ufeffMy sizes\r\n\r\nHeight;Width;File name\r\n1.080;1.920;C:\\set\\a.b.JPG\r\n;;\r\n",
        'image\tw\th\n"a.b.png"\t1.92e3\t1080.0\n',
    ],
)
def test_spellings_of_a_sizes_file(root, table):
    dataset = read_labels(write(root, {"a.b.txt": BOX, "s.csv": table}), sizes=root / "s.csv")
    assert (dataset.sizes.tolist(), dataset.problems) == ([[1920, 1080]], [])


def test_equal_names_are_told_apart_by_their_folders(root):
    table = "images/val/a.jpg,30,10\nimages/train/a.jpg,20,10\n"
    write(root, {"labels/train/a.txt": BOX, "labels/val/a.txt": BOX, "s.csv": table})
    dataset = read_labels(root, sizes=root / "s.csv")
    assert dataset.sizes.tolist() == [[20, 10], [30, 10]]
    assert dataset.find("images/val/a.jpg") == 1
    with pytest.raises(InvalidInput, match="2 images are named 'a'"):
        dataset.find("a")


def test_letterbox_keeps_height_and_width_apart(root):
    dataset = read_labels(write(root, {"a.json": coco({"bbox": [0, 0, 100, 50]})}))  # of 200 x 100
    for size, pixels in [((640, 640), [160, 240, 320, 160]), ((100, 400), [150, 25, 100, 50])]:
        np.testing.assert_allclose(dataset.targets(size)[0, 2:] * np.tile(size[::-1], 2), pixels)
