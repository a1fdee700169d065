"""The Node, Go and C++ examples, and grpcurl, against a real server."""

import json
import re
from functools import partial

import numpy as np
import pytest

from assign_core import Level, assign
from assign_core.presets import PRESETS
from tests.servers import running
from tests.support import (
    ROOT,
    SHAPES,
    VECTORS,
    YOLOV5,
    assert_identical,
    load_vector,
    random_targets,
    vector_id,
)
from tests.tools.programs import attempt, run

TOKEN = "a-token-for-tests"
WITH_TOKEN = {"LABELASSIGN_TOKEN": TOKEN}
IN_OUR_ORDER = [path for path in VECTORS if path.parent.name in ("yolov5", "yolov7")]


def preset_of(path):
    head = load_vector(path)[1]
    return next((name for name, preset in PRESETS.items() if preset == head), None)


def expected_levels(vector):
    levels = range(len(vector["shapes"]))
    return [Level(*(vector[f"{name}_{i}"] for name in Level._fields)) for i in levels]


@pytest.fixture(scope="module")
def guarded():
    with running(env=WITH_TOKEN) as server:
        yield server


@pytest.fixture(scope="module", params=["node", "go", "cpp"])
def example(request, guarded, tmp_path_factory):
    """Runs the example with the server's address and further arguments."""
    if request.param == "node":
        return partial(attempt, "node", "examples/node/assign.js", guarded.address)
    build = tmp_path_factory.mktemp(request.param)
    run("make", "-C", f"examples/{request.param}", f"BUILD={build}", "CXXFLAGS=-O0")
    return partial(attempt, build / "assign", guarded.address)


def call(example, targets, preset="yolov5", shapes=SHAPES, env=WITH_TOKEN):
    labels = "".join(" ".join(f"{x:.9g}" for x in row) + "\n" for row in targets)
    return example(preset, *(f"{h}x{w}" for h, w in shapes), stdin=labels, env=env)


def assert_prints(done, levels):
    assert done.returncode == 0, done.stderr
    printed = np.array(done.stdout.split(), np.float64).reshape(-1, 13).astype(np.float32)
    rows = [
        np.column_stack([np.full(len(x.b), i), x.b, x.a, x.gj, x.gi, x.tcls, x.src, x.tbox, x.anch])
        for i, x in enumerate(levels)
    ]
    assert_identical(printed, np.concatenate(rows).astype(np.float32))


def test_example_matches_the_vectors(example):
    named = [path for path in IN_OUR_ORDER if preset_of(path)]
    assert len(named) >= 3
    for path in named:
        vector = load_vector(path)[0]
        done = call(example, vector["targets"], preset_of(path), vector["shapes"])
        assert_prints(done, expected_levels(vector))


@pytest.mark.parametrize("labels", [0, 12_000])
def test_example_takes_an_empty_reply_and_one_past_4_mib(example, labels):
    targets = random_targets(0, labels)
    result = assign(targets, SHAPES, YOLOV5)
    assert labels == 0 or 48 * sum(len(level.b) for level in result.levels) > 4 * 2**20
    assert_prints(call(example, targets), result.levels)


def test_example_says_why_it_failed(example):
    for done, cause in [
        (call(example, random_targets(0, 1), env={}), "token is missing"),
        (call(example, [[0, 0, 320, 320, 64, 64]]), "pixels"),
        (example("yolov5", "80x80", stdin="0,0,.5,.5,.1,.1"), "not a number"),
        (example("yolov5", "80"), "HEIGHTxWIDTH"),
        (example(), "usage"),
    ]:
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr


def assert_reply_holds(reply, levels):
    # Through reflection grpcurl prints the first name, and from the .proto the second.
    counts = reply.get("positive_counts") or reply["positiveCounts"]
    assert counts == [len(level.b) for level in levels]
    for name in Level._fields:
        expected = np.concatenate([getattr(level, name) for level in levels]).ravel()
        assert_identical(np.array(reply.get(name, []), expected.dtype), expected)


def test_the_documented_grpcurl_line(guarded):
    (line,) = re.findall(r"^grpcurl .*", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)
    reply = run("sh", "-c", line.replace("127.0.0.1:50051", guarded.address), env=WITH_TOKEN)
    targets = np.reshape(json.loads(re.search("-d '(.*)'", line)[1])["targets"], (-1, 6))
    assert_reply_holds(json.loads(reply), assign(targets, SHAPES, YOLOV5).levels)


@pytest.mark.parametrize("path", IN_OUR_ORDER, ids=vector_id)
def test_grpcurl_matches_the_vector_with_the_head_in_full(guarded, path):
    vector, head = load_vector(path)
    levels = [
        {"stride": float(stride), "anchors": vector[f"anchors_px_{i}"].ravel().tolist()}
        for i, stride in enumerate(head.strides)
    ]
    layout = {
        "head": {"levels": levels, "sizeRatio": {"anchorT": head.rule.anchor_t}},
        "shapes": [{"height": h, "width": w} for h, w in vector["shapes"].tolist()],
    }
    reply = run(
        *("grpcurl", "-plaintext", "-H", f"authorization: Bearer {TOKEN}", "-d", "@"),
        *("-import-path", "proto", "-proto", "labelassign/v1/assign.proto"),
        *(guarded.address, "labelassign.v1.AssignService/Assign"),
        stdin=json.dumps({"targets": vector["targets"].ravel().tolist(), "layout": layout}),
    )
    assert_reply_holds(json.loads(reply), expected_levels(vector))
