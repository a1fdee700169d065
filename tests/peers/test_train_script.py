"""The lines of docs/training.md, applied to a copy of the yolov5 package's train.py."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.yolov5_models import PACKAGE
from tests.support import ROOT, YOLOV5

GUIDE = (ROOT / "docs/training.md").read_text(encoding="utf-8")
DIFFS = re.findall(r"```diff\n(.*?)```", GUIDE, re.DOTALL)
DROP_IN, IN_LOADER = (diff for diff in DIFFS if "compute_loss" in diff)
IMAGES, BATCH, SIDE = 64, 4, 128

# The mistake that the guide avoids: the loader gets its head before AutoAnchor runs.
TOO_EARLY = """\
     amp = check_amp(model)
+    early = Head.from_model(model)
@@
-    train_loader.collate_fn = AssignCollate(train_loader.collate_fn, Head.from_model(model))
+    train_loader.collate_fn = AssignCollate(train_loader.collate_fn, early)
"""


def patched(source, diff):
    """Apply a diff without line numbers. Each hunk must match once, comments aside."""
    lines = source.splitlines()
    for hunk in re.split(r"^@@.*\n", diff, flags=re.MULTILINE):
        old = [line[1:] for line in hunk.splitlines() if line[0] in " -"]
        new = [line[1:] for line in hunk.splitlines() if line[0] in " +"]
        code = [line.partition("  #")[0] for line in lines]
        (start,) = [i for i in range(len(code)) if code[i : i + len(old)] == old]
        lines[start : start + len(old)] = new
    return "\n".join(lines)


def write_data_set(folder):
    """Thin bars, which the default anchors miss, so that AutoAnchor replaces them."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir()
    (folder / "labels").mkdir()
    for i in range(IMAGES):
        image, rows = rng.integers(64, size=(SIDE, SIDE, 3), dtype=np.uint8), []
        for _ in range(4):
            w, h = rng.permutation([rng.integers(3, 6), rng.integers(50, 100)])
            x, y, colour = rng.integers(SIDE - w), rng.integers(SIDE - h), rng.integers(3)
            image[y : y + h, x : x + w, colour] = 255
            rows.append([colour, *np.array([x + w / 2, y + h / 2, w, h]) / SIDE])
        Image.fromarray(image).save(folder / f"images/{i}.png")
        np.savetxt(folder / f"labels/{i}.txt", rows, "%g")
    data = {"path": str(folder), "train": "images", "val": "images", "names": ["r", "g", "b"]}
    (folder / "data.yaml").write_text(json.dumps(data))


def train_an_epoch(folder, diffs, *flags):
    """(What each training step did, the script's output.)"""
    write_data_set(folder)
    source = (PACKAGE / "train.py").read_text(encoding="utf-8")
    for diff in diffs:
        source = patched(source, diff)
    (folder / "train.py").write_text(source, encoding="utf-8")
    options = {
        "data": folder / "data.yaml",
        "cfg": PACKAGE / "models/yolov5n.yaml",
        "hyp": PACKAGE / "data/hyps/hyp.scratch-low.yaml",
        "weights": "",
        "epochs": 1,
        "batch-size": BATCH,
        "imgsz": SIDE,
        "workers": 1,
        "device": "cpu",
    }
    command = [sys.executable, "-m", "tests.peers.run_train_script", "train.py", "log", "--noplots"]
    run = subprocess.run(
        [*command, *flags, *(f"--{name}={value}" for name, value in options.items())],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert (folder / "runs/train/exp/weights/last.pt").exists()

    calls = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    steps = [call for call in calls if call["training"]]
    assert len(calls) > len(steps) == IMAGES // BATCH  # validation uses the loss too
    assert all(call["same"] and call["box"] > 0 for call in calls)
    assert not np.allclose(steps[0]["anchors"], YOLOV5.anchors), "AutoAnchor changed nothing"
    return steps, run.stderr


def test_the_drop_in_under_autoanchor_and_multi_scale(tmp_path):
    steps, output = train_an_epoch(tmp_path, [DROP_IN], "--multi-scale")
    assert len({step["side"] for step in steps}) > 2
    assert "the loader's result" not in output


def test_the_loader_under_autoanchor_and_multi_scale(tmp_path):
    steps, output = train_an_epoch(tmp_path, [DROP_IN, IN_LOADER], "--multi-scale")
    # The loader's result serves exactly the batches that kept their size.
    outcomes = {(step["side"] == SIDE, step["assigned"]) for step in steps}
    assert outcomes == {(True, False), (False, True)}
    assert output.count("the loader's result was made for the grids") == 1


@pytest.mark.long
@pytest.mark.parametrize("flag", ["--rect", "--quad", "--image-weights"])
def test_the_loaders_results_all_fit_at_a_fixed_scale(tmp_path, flag):
    steps, output = train_an_epoch(tmp_path, [DROP_IN, IN_LOADER], flag)
    assert not any(step["assigned"] for step in steps)
    assert "the loader's result" not in output


@pytest.mark.long
def test_a_head_from_before_autoanchor_is_caught(tmp_path):
    steps, output = train_an_epoch(tmp_path, [DROP_IN, IN_LOADER, TOO_EARLY])
    assert all(step["assigned"] for step in steps)
    assert output.count("the loader's result was made for other anchors") == 1
