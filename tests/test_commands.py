"""The commands over label files, as a user runs them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from assign_cli.main import main
from assign_core import assign
from assign_core.formats import read_labels
from tests.label_files import BOX, SAMPLE, coco, write
from tests.servers import certificate, running
from tests.support import ROOT, SHAPES, YOLOV5

BEACH = SAMPLE / "labels/train/beach.txt"
COMMANDS = ("assign", "explain", "plot", "audit", "anchors")
MAIN = "from assign_cli.main import main; main()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, **options)


def test_assign_gives_the_same_rows_in_every_form():
    expected = assign(read_labels(SAMPLE).targets((640, 640)), SHAPES, YOLOV5)
    data = as_json("assign", SAMPLE, "-o", "out/rows.npz")
    arrays = np.load("out/rows.npz")
    for i, level in enumerate(expected.levels):
        for name, column in level._asdict().items():
            np.testing.assert_array_equal(arrays[f"{name}_{i}"], column)
            np.testing.assert_array_equal(np.array(data["levels"][i][name], column.dtype), column)
    assert data["unmatched"] == arrays["unmatched"].tolist() == expected.unmatched.tolist()

    heading, *rows = (line.split() for line in run("assign", SAMPLE).stdout.splitlines())
    for name in ("a", "gj", "gi"):
        column = np.concatenate([getattr(level, name) for level in expected.levels])
        assert [int(row[heading.index(name)]) for row in rows] == column.tolist()
    boxes = np.concatenate([np.hstack([level.tbox, level.anch]) for level in expected.levels])
    assert [row[-6:] for row in rows] == [[f"{x:.4f}" for x in box] for box in boxes.tolist()]


def test_assign_prints_any_file_name(folder):
    write(folder, {"\u753b.txt": BOX, os.fsdecode(b"\xff.txt"): BOX})
    assert as_json("assign", ".")["images"] == ["\u753b", "\udcff"]
    names = {line.split()[0] for line in run("assign", ".").stdout.splitlines()}
    assert names == {"image", "\u753b", "\\udcff"}


def test_assign_through_mutual_tls_with_a_token(folder, monkeypatch):
    (cert, key), (ours, our_key) = (certificate(folder, name) for name in ("server", "ours"))
    monkeypatch.setenv("LABELASSIGN_TOKEN", "correct-horse")
    with running("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ours) as server:
        remote = ("assign", BEACH, "--server", server.address, "--tls-ca", cert)
        remote += ("--tls-cert", ours, "--tls-key", our_key, "--tls-name", "server")
        assert as_json(*remote) == as_json("assign", BEACH)
        assert "UNAUTHENTICATED" in run(*remote, "--token", "wrong", code=2).stderr


def test_yolov1_keeps_its_grid_at_any_size(folder):
    write(folder, {"v1.cfg": "[net]\nwidth=390\nheight=390\n[detection]\nside=13"})

    def grid(*options):
        return as_json("assign", BEACH, "--model", *options)["shapes"]

    assert grid("yolov1") == grid("yolov1", "--img-size", 416) == [[7, 7]]
    assert grid("v1.cfg") == [[13, 13]]
    assert grid("yolov1", "--strides", 64) == [[10, 10]]


def test_a_cfg_s_own_input_size_is_mentioned(folder):
    write(folder, {"m.cfg": "[net]\nwidth=416\nheight=320\n[conv]\nstride=32\n[yolo]\nanchors=9,9"})
    report = as_json("audit", BEACH, "--model", "m.cfg")
    assert report["image_size"] == [640, 640]
    assert report["notes"] == ["m.cfg trains at --img-size 320x416; this is at 640x640."]
    assert as_json("audit", BEACH, "--model", "m.cfg", "--img-size", 640)["notes"] == []


@pytest.mark.parametrize("model", ["yolov5", "retinanet"])
def test_assign_through_a_server(server, model):
    arguments = ("assign", SAMPLE, "--model", model, "--img-size", "384x640")
    assert as_json(*arguments, "--server", server.address) == as_json(*arguments)


def test_no_server_is_one_line():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        [line] = run("assign", BEACH, "--server", address, code=2).stderr.splitlines()
    assert address in line


@pytest.mark.parametrize("model", ["yolov1", "yolov4-tiny", "YOLOv5", "retinanet", "atss", "fcos"])
def test_the_commands_agree_under_every_rule(model):
    options = (BEACH, "--model", model, "--img-size", "320x512")
    rows, steps, report = (as_json(name, *options) for name in ("assign", "explain", "audit"))
    assert rows["positives"] == steps["positives"] == report["positives"]
    assert len(rows["unmatched"]) == report["unmatched"]
    assert rows["image_size"] == [320, 512]
    assert run("explain", *options).stdout.count("    row ") == sum(rows["positives"])
    assert f"{report['best_possible_recall']:.4f}" in run("audit", *options).stdout
    [file] = as_json("plot", *options)["files"]
    with Image.open(file) as picture:
        assert picture.format == "PNG"


def test_audit_lists_unmatched_labels_and_bad_rows():
    report = as_json("audit", SAMPLE, "--model", "yolov5", "--model", "fcos")
    assert (report["images"], report["labels"]) == (6, 104)
    assert [model["model"] for model in report["models"]] == ["yolov5", "fcos"]
    assert [(p["line"], p["dropped"]) for p in report["problems"]] == [(13, False), (14, True)]
    assert len(report["unmatched_labels"]) == report["unmatched"]
    text = run("audit", SAMPLE).stdout
    assert f"{BEACH}:7: class bird, 6.0 x 2.5 px, too small" in text
    assert "harbour.txt:14: cx is 320" in text


@pytest.mark.parametrize(
    ("limit", "code"),
    [("0", 1), ("1", 1), ("2", 0), ("0.19", 1), ("0.2", 0), ("19%", 1), ("20%", 0)],
)
def test_fail_above_counts_unmatched_and_unreadable_rows(folder, limit, code):
    write(folder, {f"{i}.txt": BOX for i in range(8)} | {"x.txt": "0 .5 .5 0 0\n0 9 9 9 9"})
    assert json.loads(run("audit", ".", "--json", "--fail-above", limit, code=code).stdout)


@pytest.mark.parametrize(("train", "code"), [("gone/images", 1), ("None", 0)])
def test_fail_above_does_not_pass_with_a_split_missing(folder, train, code):
    write(folder, {"val/labels/a.txt": BOX, "data.yaml": f"train: {train}\nval: val/images"})
    result = run("audit", "data.yaml", "--fail-above", "90%", code=code)
    assert ("missing split" in result.stderr) == bool(code)


def test_classes_past_a_cfg_s_are_mentioned(folder):
    cfg = "[net]\n[maxpool]\nstride=32\n[yolo]\nanchors=60,60\nnum=1\nclasses=1"
    write(folder, {"m.cfg": cfg, "a.txt": BOX + "1 .5 .5 .1 .1"})
    assert "rows past that: 1" in as_json("audit", "a.txt", "--model", "m.cfg")["notes"][-1]


def test_options_change_the_head(folder):
    write(folder, {"a.txt": "0 .5 .5 .0046875 .0046875\n" * 2})

    def unmatched(*options):
        return as_json("audit", "a.txt", *options)["unmatched"]

    assert [unmatched(), unmatched("--rescue"), unmatched("--anchor-t", 5)] == [2, 0, 0]
    assert unmatched("--rescue", "--collisions", "first") == 1
    assert "Assuming square images" in run("audit", "a.txt").stdout


def test_plot_writes_a_picture_for_each_image(folder):
    write(folder, {"train/$a^{$.txt": BOX, "val/$a^{$.txt": "", "val/\u753b.txt": BOX})
    files = as_json("plot", ".", "-o", "out", "--format", "svg", "--model", "yolov1")["files"]
    assert len(set(files)) == len(os.listdir("out")) == 3
    assert all(ElementTree.parse(file).getroot().tag.endswith("svg") for file in files)


@pytest.mark.parametrize("name", ["beach", "flock"])
def test_plot_never_overwrites_a_source_image(folder, name):
    shutil.copytree(SAMPLE, "set")
    image = f"images/train/{name}.png"
    run("plot", "set/labels/train/beach.txt", "-o", f"set/{image}", code=2)
    assert (folder / "set" / image).read_bytes() == (SAMPLE / image).read_bytes()


@pytest.mark.parametrize("file", ["a.png", "a.svg"])
def test_plot_replaces_its_own_picture(folder, file):
    run("plot", BEACH, "-o", file)
    first = (folder / file).read_bytes()
    run("plot", BEACH, "-o", file, "--model", "yolov1")
    assert len((folder / file).read_bytes()) != len(first)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_report_and_the_terminal(folder):
    name, file = "<script>alert(1)</script>[/b]{{7*7}}", "<video src=x>.json"
    text = coco({"bbox": [1, 1, 0.1, 0.1]}, {"bbox": "<marquee>"}).replace(
        'cat"', name + '\\u001b"'
    )
    write(folder, {file: text})
    terminal = run("audit", file, "--report", "r.html").stdout
    page = Page((folder / "r.html").read_text(encoding="utf-8"))
    assert not {"script", "video", "marquee", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"][:15] for _, attributes in page.tags if "src" in attributes]
    assert sources == ["data:image/png;"] * 2
    for shown in (terminal, page.text):
        assert all(part in shown for part in (name + "\\x1b", file, "<marquee>"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "cannot read missing"),
        (["a.csv"], "supported are YOLO txt"),
        (["bad.txt"], "bad.txt:1: cx is 320"),
        (["a.txt", "--model", "yolo"], "no preset is named 'yolo'"),
        (["a.txt", "--model", "missing.cfg"], "missing.cfg"),
        (["a.txt", "--model", "a.csv"], "a model config ends in"),
        (["a.txt", "--img-size", "big"], "such as 640 or 384x640"),
        (["a.txt", "--img-size", "0"], "must be a positive whole number"),
        (["a.txt", "--img-size", "9999999"], "past the limit"),
        (["a.txt", "--sizes", "missing.csv"], "cannot read missing.csv"),
        (["a.txt", "--sizes", "a.csv"], "names none of the images"),
        (["a.txt", "--images", "missing"], "cannot read missing"),
        (["a.txt", "--model", "fcos", "--rescue"], "takes no rescue"),
        (["a.txt", "--model", "yolov3", "--anchor-t", "2"], "means nothing"),
    ],
)
def test_bad_input_ends_with_one_line(folder, command, arguments, cause):
    write(folder, {"a.txt": BOX, "bad.txt": "0 320 240 50 40", "a.csv": "b.jpg,4,4"})
    [line] = run(command, *arguments, code=2).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", SAMPLE], "choose one, such as --image 'beach'"),
        (["explain", SAMPLE, "--image", "moon"], "no image is named 'moon'"),
        (["explain", BEACH, "--line", 99], "no label on line 99"),
        (["explain", SAMPLE, "--image", "harbour.png", "--line", 14], "look like pixels"),
        (["plot", SAMPLE, "-o", "one.png"], "holds one picture"),
        (["plot", BEACH, "-o", "one.jpg"], "must end in .png or .svg"),
        (["plot", BEACH, "-o", "one.png", "--format", "svg"], "must end in .svg"),
        (["assign", BEACH, "-o", "labels.txt"], "must end in .npz"),
        (["assign", BEACH, "--tls"], "go with --server"),
        (["audit", BEACH, "--report", BEACH / "r.html"], "beach.txt"),
        (["audit", BEACH, "--fail-above", "2.5"], "such as 2% or 0.02"),
        (["anchors", BEACH, "--model", "atss"], "cannot be fitted"),
        (["anchors", BEACH, "--per-level", 0], "positive whole number"),
    ],
)
def test_each_command_s_own_refusals(arguments, cause):
    [line] = run(*arguments, code=2).stderr.splitlines()
    assert cause in line


def test_help_loads_no_heavy_library():
    code = "import sys; from assign_cli.main import main; print(*sys.modules)"
    heavy = {"numpy", "numba", "torch", "matplotlib", "grpc", "rich", "yaml", "PIL", "lxml"}
    assert not heavy & set(python(code, check=True).stdout.split())


def test_without_matplotlib_all_but_pictures_works(folder):
    code = "import sys; sys.modules['matplotlib'] = None;" + MAIN
    python(code, "audit", SAMPLE, "--report", "r.html", check=True)
    assert "Plots need matplotlib" in (folder / "r.html").read_text(encoding="utf-8")
    refused = python(code, "plot", BEACH, stderr=subprocess.PIPE)
    assert refused.returncode == 2
    assert re.fullmatch(r"Error: plot needs matplotlib.*'plot' extra\n", refused.stderr)


def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    assert json.loads(
        python(MAIN, "audit", SAMPLE, "--json", stderr=terminal, env=environment).stdout
    )
    os.write(terminal, b"\n")
    assert b"Reading image sizes" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_the_commands_in_the_manual_run(folder):
    shutil.copytree(SAMPLE, "examples/sample")
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    commands = re.findall(
        r"^(\$ )?labelassign (.*examples/sample.*)\n((?:[^`\n].*\n)*?(?=```)|)", manual, re.M
    )
    assert len(commands) >= 5
    for prompt, command, shown in commands:
        output = run(*shlex.split(command, comments=True)).stdout.splitlines()
        if prompt:
            assert set(shown.splitlines()) - {"..."} <= set(output)
