"""The rows of YOLO txt, COCO JSON and VOC XML."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from assign_core import InvalidInput
from assign_core.checks import valid_values
from assign_core.formats import read_labels, yolo_txt
from tests.label_files import BOX, CLEAN, assert_rows, bndbox, coco, voc, write


def read(root, text, **options):
    return read_labels(write(root, {"a.txt": text}) / "a.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        "0 .5 .5 .1 .1\n1 .25 .75 .2 .3",
        "\ufeff0 .5 .5 .1 .1\r\n1 .25 .75 .2 .3\r\n",
        "0 .5 .5 .1 .1\r1 .25 .75 .2 .3\r",
        "\ufeff0 .5 .5 .1 .1\n\ufeff1 .25 .75 .2 .3\n",  # two files joined
        '0,"0,5","0,5","0,1","0,1"\n1, 0,25, 0,75, 0,2, 0,3\n',
        "0 .5 .5 .1 .1\n1 .15,.6 .35,.6 .35,.9 .15,.9\n",
        "Class ID,X Center,Y Center,Width,Height\n0,.5,.5,.1,.1\n1,.25,.75,.2,.3\n",
        "0 .5 .5 .1 .1 .48 .5 1 .52 .5 1\n1 .25 .75 .2 .3 .3 .7 1 0 0 0\n",
        "\n\n 0\t.5\t.5  .1 .1 \n \n1.0 2.5e-1 .75 .2 .3\n\n",
        "0,.5,.5,.1,.1\n1, .25, .75, .2, .3,\n,,,,\n",
        "0 0,5 0,5 0,1 0,1\n1;0,25;0,75;0,2;0,3\n",
        '"0",".5",".5",".1",".1"\n1\xa0.25 .75 .2 .3 # a comment\n',
        "class x_center y_center width height\n0 .5 .5 .1 .1\n1 .25 .75 .2 .3\n",
        "Class ID X Y W H\n0 .5 .5 .1 .1\n1 .25 .75 .2 .3\n",
        "Class ID,x,y,w,h,score\n0,.5,.5,.1,.1,.9\n1,.25,.75,.2,.3,.9\n",
        "0 .5 .5 .1 .1 .93\n1 .25 .75 .2 .3 .2\n",
        "0 .5 .5 .1 .1 .5 .5 2 0 0 0\n1 .25 .75 .2 .3 .3 .7 1\n",
        "0 .5 .5 .1 .1\n1 .15 .6 .35 .6 .35 .9\n",
    ],
)
def test_spellings_of_the_same_file(root, text):
    dataset = read(root, text)
    assert_rows(dataset, CLEAN)
    assert dataset.problems == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Labels for March", "title or a header"),
        ("class xmin ymin w h", "title or a header"),
        ("0,0,5,0,5,0,1,0,1", "commas both in and between"),
        ("cat .5 .5 .1 .1", "no data.yaml or classes.txt"),
        ("0 .5 .5 .1", "4 values"),
        ("0 .5 n/a .1 .1", "'n/a' is not a number"),
        ("0 320 240 50 40", "look like pixels"),
        ("0 nan .5 .1 .1", "not a finite number"),
        ("0 .5 .5 -.1 .1", "negative size"),
        ("0 1.5 .5 .1 .1", "off the image"),
        ("1.7 .5 .5 .1 .1", "not a whole number"),
        ("-1 .5 .5 .1 .1", "cannot be negative"),
        ("0 .5 .5 .1 .1 .4 .4 .9", "--task pose"),
    ],
)
def test_a_bad_row_is_named_and_costs_no_other(root, row, cause):
    dataset = read(root, f"0 .5 .5 .1 .1\n\n{row}\n1 .25 .75 .2 .3\n")
    assert_rows(dataset, CLEAN)
    assert dataset.lines.tolist() == [1, 4]
    [problem] = dataset.problems
    assert (problem.file, problem.line, problem.dropped) == (str(root / "a.txt"), 3, True)
    assert cause in problem.cause


@pytest.mark.parametrize("header", ["class xmin ymin xmax ymax", "id,x1,y1,x2,y2", "c w h cx cy"])
def test_rows_under_a_header_of_other_columns_are_not_misread(root, header):
    dataset = read_labels(write(root, {"a.txt": f"{header}\n0 .1 .1 .5 .5\n", "b.txt": BOX}))
    assert_rows(dataset, CLEAN[:1])
    assert [p.line for p in dataset.problems] == [1, 2]
    assert "the header on line 1" in dataset.problems[1].cause


@pytest.mark.parametrize("header", ["class conf x y w h", ",class,x,y,w,h", "id;class;x;y;w;h"])
def test_rows_with_another_column_before_the_box_are_not_misread(root, header):
    dataset = read_labels(write(root, {"a.txt": f"{header}\n0 1 .5 .5 .1 .2\n", "b.txt": BOX}))
    assert_rows(dataset, CLEAN[:1])
    assert [p.line for p in dataset.problems] == [1, 2]


@pytest.mark.parametrize("name", ["a.json", "data.yaml", "obj.data", "sizes.csv"])
def test_another_encoding_of_other_files_is_named(root, name):
    write(root, {"a.txt": BOX, name: "names".encode("utf-16")})
    path, sizes = (root, root / name) if name == "sizes.csv" else (root / name, None)
    with pytest.raises(InvalidInput, match=f"{name}: the text is not UTF-8"):
        read_labels(path, sizes=sizes)


def test_names_in_another_encoding_are_reported(root):
    files = {"a.txt": BOX, "classes.txt": "cat\ndog".encode("utf-16")}
    files["s.csv"] = "a,4,3\ncaf\xe9,4,3".encode("cp1252")
    dataset = read_labels(write(root, files), sizes=root / "s.csv")
    assert dataset.names == {}
    assert ["not UTF-8" in problem.cause for problem in dataset.problems] == [True, True]


def test_another_encoding_is_named(root):
    with pytest.raises(InvalidInput, match=r"a\.txt:1: the text is not UTF-8"):
        read(root, BOX.encode("utf-16"))


def test_a_sixth_value_is_mentioned(root):
    assert "1 row of six values" in read(root, "0 0 .5 .5 .1 .1").notes[0]


@pytest.mark.parametrize("task", [None, "detect"])
def test_a_polygon_among_poses_stays_a_polygon(root, task):
    write(root, {"data.yaml": "names: [a, b]\nkpt_shape: [2, 3]\n"})
    rows = "0 .5 .5 .1 .1 .5 .5 2 .5 .5 2\n1 .15 .6 .35 .6 .35 .9"
    assert_rows(read(root, rows, task=task), CLEAN)


@pytest.mark.parametrize("names", [("type", "type 1"), ("a", "A"), ("C#", "10 yen")])
@pytest.mark.parametrize("file", ["classes.txt", "labels.txt", "_darknet.labels"])
def test_awkward_class_names(root, names, file):
    rows = "{} .5 .5 .1 .1\n{} .25 .75 .2 .3".format(*names)
    assert_rows(read_labels(write(root, {file: "\n".join(names), "a.txt": rows})), CLEAN)


def test_ids_past_nc_are_placed_even_if_they_have_names(root):
    files = {"data.yaml": "nc: 1\nnames: [a, b]", "a.txt": BOX + "1 .5 .5 .1 .1"}
    [problem] = read_labels(write(root, files)).problems
    assert f"past nc in 1 row, the first at {root / 'a.txt'}:2" in problem.cause


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": coco({"bbox": [0.4, 0.4, 0.1, 0.1]})},
        {"a.xml": voc(f"<name>a</name>{bndbox(0.1, 0.1, 0.5, 0.5)}")},
    ],
)
def test_normalized_boxes_in_a_format_of_pixels_are_refused(root, files):
    with pytest.raises(InvalidInput, match="needs pixels"):
        read_labels(write(root, files))


def test_voc_loses_no_box_to_nesting(root):
    boxes = bndbox(90, 45, 110, 55) + bndbox(30, 60, 70, 90)
    text = voc(f"<name><!-- pet -->cat</name>{boxes}")
    text = text.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>")
    assert_rows(read_labels(write(root, {"a.xml": text})), [CLEAN[0], [0, *CLEAN[1][1:]]])


def test_a_centre_just_off_the_image_is_read(root):
    assert_rows(read(root, BOX + "0 1.002 .5 .1 .1"), [CLEAN[0], [0, 1.002, 0.5, 0.1, 0.1]])


def test_a_polygon_along_the_edge_is_not_taken_for_keypoints(root):
    assert_rows(read(root, "0 .2 .2 .4 .2 1 .6 1 1 .2 1"), [[0, 0.6, 0.6, 0.8, 0.8]])
    assert_rows(read(root, "0 1 .5 .8 .5 .8 .7 1 .7"), [[0, 0.9, 0.6, 0.2, 0.2]])


def test_task_or_kpt_shape_decides_on_2d_keypoints(root):
    row = "0 .5 .5 .1 .1 .9 .9\n"
    assert_rows(read(root, row), [[0, 0.5, 0.5, 0.8, 0.8]])
    assert_rows(read(root, row, task="pose"), CLEAN[:1])
    write(root, {"data.yaml": "names: [a]\nkpt_shape: [1, 2]\n"})
    assert_rows(read(root, row), CLEAN[:1])
    assert_rows(read(root, row, task="segment"), [[0, 0.5, 0.5, 0.8, 0.8]])


def test_classes_txt_names_the_classes(root):
    rows = "Cat .5 .5 .1 .1\ntraffic light .25 .75 .2 .3\n"
    dataset = read_labels(write(root, {"classes.txt": "cat\r\ntraffic light\r\n", "a.txt": rows}))
    assert (dataset.images, dataset.problems) == (["a"], [])
    assert_rows(dataset, CLEAN)


def test_a_duplicate_is_reported_with_both_lines_and_kept(root):
    dataset = read_labels(write(root, {"a.txt": BOX + "1 .5 .5 .1 .1\n" + BOX, "b.txt": BOX}))
    assert len(dataset.labels) == 4
    assert [(p.line, p.cause) for p in dataset.problems] == [
        (3, "duplicate: lines 1 and 3 are equal")
    ]


@pytest.mark.parametrize(("first", "hint"), [(1, "count from 1"), (0, "is a name missing")])
def test_a_class_past_nc_gets_a_hint(root, first, hint):
    rows = f"{first} .5 .5 .1 .1\n2 .5 .5 .1 .1\n"
    [problem] = read_labels(write(root, {"data.yaml": "names: [a, b]", "a.txt": rows})).problems
    assert (problem.line, problem.dropped) == (2, False)
    assert hint in problem.cause


def test_lines_and_images_hold_across_the_reader_s_steps(root, monkeypatch):
    monkeypatch.setattr(yolo_txt, "FILES_A_STEP", 2)
    files = {f"{i}.txt": "\n" * i + f"{i} .5 .5 .1 .1" for i in range(5)}
    dataset = read_labels(write(root, files | {"1-list.txt": "0.jpg\n", "notes/README.txt": "x"}))
    assert dataset.images == list("01234")
    assert dataset.labels[:, :2].tolist() == [[i, i] for i in range(5)]
    assert dataset.lines.tolist() == [1, 2, 3, 4, 5]


def test_coco(root):
    text = coco(
        {"bbox": [90, 45, 20, 10]},
        {"bbox": [0, 0, 9, 9], "iscrowd": 1},
        {"bbox": [1, 2, 3]},
        {"bbox": [0, 0, 9, 9], "image_id": 8},
        {"bbox": [0, 0, 9, 9], "category_id": 4},
        {"bbox": [900, 0, 9, 9]},
        {"bbox": [30, 60, 40, 30], "category_id": "10"},
    )
    dataset = read_labels(write(root, {"a.json": "\ufeff" + text}))
    assert_rows(dataset, CLEAN)
    assert (dataset.names, dataset.lines.tolist()) == ({0: "cat", 1: "dog"}, [100, 106])
    assert dataset.notes == ["1 crowd region (iscrowd) left out."]
    causes = ["bbox is", "image_id is 8", "category_id is 4", "outside its image of 200 x 100"]
    for line, cause, problem in zip(range(102, 106), causes, dataset.problems, strict=True):
        assert problem.line == line
        assert cause in problem.cause


def test_voc(root):
    part = f"<part><name>head</name>{bndbox(1, 1, 5, 5)}</part>"
    text = voc(
        f"{part}<name>cat</name>{bndbox(90, 45, 110, 55)}",
        f"<name>cat</name>{bndbox(1, 1, 5)}",
        f"<Name>dog</Name><difficult>1</difficult>{bndbox('30,0', 60.0, 70, 90)}",
    )
    dataset = read_labels(write(root, {"a.xml": text, "b.xml": "<annotation>\n<size>"}))
    assert_rows(dataset, CLEAN)
    assert dataset.lines.tolist() == [2, 4]
    assert [(p.line, p.cause[:13]) for p in dataset.problems] == [
        (3, "<ymax> of the"),
        (2, "not valid XML"),
    ]
    assert "1 <part> left out" in dataset.notes[0]
    assert "1 label marked difficult: kept" in dataset.notes[1]


def test_voc_names_follow_the_declared_ones(root):
    text = voc(*(f"<name>{name}</name>{bndbox(1, 1, 5, 5)}" for name in ("Dog", "dgo")))
    dataset = read_labels(write(root, {"a.xml": text, "classes.txt": "cat\ndog"}))
    assert dataset.labels[:, 1].tolist() == [1, 2]
    assert [(p.line, p.dropped) for p in dataset.problems] == [(3, False)]


def test_voc_reads_no_other_file_through_an_entity(root):
    doctype = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(root / "other").as_uri()}">]>'
    files = {"other": "private", "a.xml": doctype + voc(f"<name>a&x;</name>{bndbox(1, 1, 5, 5)}")}
    assert read_labels(write(root, files) / "a.xml").names == {0: "a"}


def test_voc_without_a_size_takes_the_image_s(root):
    text = voc(f"<name>cat</name>{bndbox(90, 45, 110, 55)}", width=0, height=0)
    write(root, {"Annotations/a.xml": text, "ImageSets/Main/train.txt": "a", "JPEGImages/.k": ""})
    with pytest.raises(InvalidInput, match="size is unknown; pass --sizes"):
        read_labels(root)
    Image.new("RGB", (200, 100)).save(root / "JPEGImages/a.JPG", "JPEG")
    assert_rows(read_labels(root), CLEAN[:1])


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "image,x,y\n"},
        {"a.json": '{"shapes": []}'},
        {"a.json": "{"},
        {"a.xml": "<annotations><image/></annotations>"},
        {"a.txt": "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65\n"},
        {"a.txt": "871,572,54,92,1,4,0,0\n"},
        {"a.txt": b"\x89PNG\0\1\xff"},
        {"a.yaml": "backbone: []"},
    ],
)
def test_another_format_names_what_is_supported(root, files):
    for path in (write(root, files), root / next(iter(files))):
        with pytest.raises(InvalidInput, match=r"YOLO txt.*COCO JSON and Pascal VOC XML"):
            read_labels(path)


_FIELDS = ["0", "1", "2", ".5", "0,5", "1e400", "-1", "nan", "x", ",", ";", "\t", '"', "#", "\0"]


@given(st.lists(st.lists(st.sampled_from(_FIELDS), max_size=12).map(" ".join), max_size=6))
def test_no_rows_cost_a_good_one(tmp_path_factory, rows):
    dataset = read(
        tmp_path_factory.mktemp("rows") / "set", BOX + "\n".join([*rows, "7 .5 .5 .1 .1"])
    )
    assert (dataset.labels[-1, 1], dataset.lines[-1]) == (7, len(rows) + 2)
    assert valid_values(dataset.targets((384, 640)), None, None).all()
    assert not {p.line for p in dataset.problems if p.dropped} & set(dataset.lines.tolist())
