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
    assert (done.returncode, noise) == (0, []), "\n".join(noise)


FORKS = """
import os, sys, threading
from assign_client import Client
from assign_core import Head

job = [[0, 0, .5, .5, .1, .1]] * 50, [(80, 80), (40, 40), (20, 20)], Head.preset("yolov5")
client, done = Client(sys.argv[1], retries=0), threading.Event()

def keep_calling():
    while not done.is_set():
        client.assign(*job)
        list(client.assign_many([job[:2]] * 40, job[2]))

threading.Thread(target=keep_calling).start()
failures = 0
for _ in range(int(sys.argv[2])):
    if os.fork() == 0:
        os._exit(len(client.assign(*job).unmatched))
    failures += os.wait()[1] != 0
done.set()
sys.exit(failures)
"""


@pytest.mark.parametrize("forks", [300, pytest.param(5000, marks=long)])
def test_forks_while_another_thread_is_always_in_a_call(server, forks):
    command = [sys.executable, "-W", "ignore", "-c", FORKS, server.address, str(forks)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    noise = [line for line in done.stderr.splitlines() if "skipping fork() handlers" not in line]
    assert (done.returncode, noise) == (0, []), "\n".join(noise)
    assert done.stderr.count("skipping fork") < forks / 2  # the fork waited for our calls
