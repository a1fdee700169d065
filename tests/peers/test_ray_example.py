"""examples/ray_data.py on a real Ray cluster, which stays on loopback."""

import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

from assign_core import assign
from examples.ray_data import read_labels
from tests.servers import wait_until
from tests.support import ROOT, SHAPES, YOLOV5

IMAGES = 200
LOOPBACK = {"127.0.0.1", "::1", "localhost"}
# Every Python process of the cluster runs this first. It notes hosts, and allows only loopback.
GUARD = f"""\
import os, sys

def guard(event, arguments):
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.bind") and type(arguments[1]) is tuple:
        host = arguments[1][0]
    if host is not None:
        with open(os.environ["GUARD_LOG"], "a") as log:
            print(host, file=log)
        if host not in {LOOPBACK}:
            raise OSError("loopback only")

sys.addaudithook(guard)
"""


@pytest.mark.parametrize("route", ["service", pytest.param("embedded", marks=pytest.mark.long)])
def test_map_batches_gives_each_image_its_positives(tmp_path, server, route):
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    hosts, output = tmp_path / "hosts", tmp_path / "output"
    flags = ["--images", str(IMAGES), "--output", output]
    flags += ["--server", server.address] if route == "service" else []
    before = server.metric("labelassign_labels_total")
    run = subprocess.run(
        [sys.executable, ROOT / "examples/ray_data.py", *flags],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "GUARD_LOG": str(hosts)},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert set(hosts.read_text().split()) <= LOOPBACK

    rows = pyarrow.parquet.read_table(output).to_pylist()
    assert sorted(row["id"] for row in rows) == list(range(IMAGES))
    counts = []
    for row in rows:
        labels = read_labels(row)["labels"]
        counts.append(len(labels))
        levels = assign(np.insert(labels, 0, 0, axis=1), SHAPES, YOLOV5).levels
        slots = [(i, *slot) for i, x in enumerate(levels) for slot in zip(*x[1:5], strict=True)]
        tbox = np.concatenate([level.tbox for level in levels])
        # Ray stores an array of varying shape as its flat data and its shape.
        assert row["slots"]["data"] == np.ravel(slots).tolist()
        assert row["tbox"]["data"] == tbox.ravel().tolist()
    assert 0 in counts
    served = sum(counts) if route == "service" else 0
    wait_until(lambda: server.metric("labelassign_labels_total") == before + served)
