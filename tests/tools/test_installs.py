"""Installs outside the checkout, on the oldest and newest supported Python and libraries."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.servers import running
from tests.support import ROOT, VECTORS

OLDEST, NEWEST = (ROOT / f".tools/python{version}/bin/python" for version in ("3.10", "3.14"))
VECTOR = next(path for path in VECTORS if path.stem == "edges_wide")
JOB = f"""
import asyncio, os, sys
import numpy as np
from assign_client import AsyncClient, Client
from assign_core import Head, InvalidInput, Level

vector, head = np.load({str(VECTOR)!r}), Head.preset("yolov5")
pair = vector["targets"], vector["shapes"]
with Client(sys.argv[1], retries=0) as client:
    results = [client.assign(*pair, head), *client.assign_many([pair] * 40, head)]
    results.append(asyncio.run(AsyncClient(sys.argv[1]).assign(*pair, head)))
    try:
        client.assign(pair[0] * 640, pair[1], head)
    except InvalidInput:
        print("refused")
for result in results:
    for i, level in enumerate(result.levels):
        for name in Level._fields:
            assert getattr(level, name).tobytes() == vector[f"{{name}}_{{i}}"].tobytes()
print(len(results))
"""
FORK = """
import os, sys
from assign_client import Client, ServiceError
from assign_core import Head, assign

client, job = Client(sys.argv[1]), ([[0, 0, .5, .5, .1, .1]], [(7, 7)], Head.preset("yolov1"))
client.assign(*job)
if os.fork() == 0:
    try:
        client.assign(*job)
    except ServiceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
try:
    assign(*job)
except ImportError as error:
    print(error)
"""

pytestmark = pytest.mark.timeout(900)


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(python, folder, *requirements):
    """The bin folder of a new environment."""
    output(python, "-m", "venv", folder)
    output(folder / "bin/pip", "install", "--only-binary", "grpcio,numpy,llvmlite", *requirements)
    return folder / "bin"


def floors(project):
    listed = re.search(r"^dependencies = \[.*?\]", project.read_text(), re.S | re.M)[0]
    return [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', listed)]


def use(bin_folder, **server):
    with running(**{"command": [bin_folder / "labelassign"], "cwd": "/"} | server) as started:
        assert output(bin_folder / "python", "-c", JOB, started.address) == "refused\n42\n"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT, ROOT / "client")
    return next(folder.glob("labelassign-*")), next(folder.glob("labelassign_client-*"))


def test_the_slim_wheel_is_a_subset_of_the_full_one(wheels):
    full, slim = (
        {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
        for wheel in wheels
    )
    assert {"assign_client/py.typed", "assign_proto/assign_pb2.py"} < slim < full


def test_the_wheel_on_the_oldest_of_everything_and_read_only(wheels):
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        requirements = floors(ROOT / "pyproject.toml")
        bin_folder = installed(OLDEST, folder / "env", wheels[0], *requirements)
        # Root can write anywhere, so the server gets a read-only mount, and no home.
        script = 'mount --bind -o ro "$0" "$0" && HOME="$0" XDG_CACHE_HOME="$0" exec "$@"'
        read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
        use(bin_folder, command=[*read_only, bin_folder / "labelassign"])
        assert not list(folder.rglob("*.nbi"))  # Numba had nowhere to keep its cache
        report = output(bin_folder / "labelassign", "audit", ROOT / "examples/sample")
        assert "104 labels" in report


def test_a_git_url_on_the_newest_python(tmp_path):
    bin_folder = installed(NEWEST, tmp_path, f"git+{ROOT.as_uri()}")
    use(bin_folder)
    assert not list(tmp_path.glob("lib/*/site-packages/torch"))
    sample, page = ROOT / "examples/sample", tmp_path / "audit.html"
    output(bin_folder / "labelassign", "audit", sample, "--report", page)
    assert "beach.txt" in page.read_text()


def test_the_slim_client_at_its_floors(wheels, tmp_path, server):
    bin_folder = installed(OLDEST, tmp_path, wheels[1], *floors(ROOT / "client/pyproject.toml"))
    assert output(bin_folder / "python", "-c", JOB, server.address) == "refused\n42\n"
    forked, embedded = output(bin_folder / "python", "-c", FORK, server.address).splitlines()
    assert "grpcio 1.81 or later" in forked
    assert "full labelassign package" in embedded
    assert not os.path.exists(bin_folder / "labelassign")
