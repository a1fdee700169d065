"""The client inside real DataLoader workers, after the parent has used it."""

import subprocess
import sys

import pytest

from tests.support import ROOT

long = pytest.mark.long


@pytest.mark.parametrize(
    ("method", "persistent", "epochs", "busy_parent"),
    [
        ("fork", 0, 20, 0),
        ("fork", 0, 20, 1),
        ("fork", 1, 3, 1),
        ("spawn", 1, 3, 1),
        ("forkserver", 0, 2, 1),
        pytest.param("spawn", 0, 3, 0, marks=long),
        pytest.param("forkserver", 1, 3, 0, marks=long),
        pytest.param("fork", 0, 200, 0, marks=long),
        pytest.param("fork", 0, 200, 1, marks=long),
    ],
)
def test_no_hang_no_wrong_batch_and_no_noise(server, method, persistent, epochs, busy_parent):
    arguments = map(str, (server.address, method, persistent, epochs, busy_parent))
    command = [sys.executable, "-W", "ignore", "-m", "tests.loaders", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=250)
    noise = [line for line in done.stderr.splitlines() if "skipping fork() handlers" not in line]
    assert (done.returncode, noise) == (0, [])
