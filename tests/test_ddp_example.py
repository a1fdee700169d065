"""examples/ddp.py: two real gloo processes against one real server."""

import re
import subprocess
import sys

import pytest

from tests.servers import wait_until
from tests.support import ROOT

BATCHES_SERVED = "labelassign_batches_total"


def run_example(*flags):
    command = [sys.executable, ROOT / "examples/ddp.py", "--epochs", "3", *flags]
    run = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    losses = re.findall(r"epoch \d: loss (\S+)", run.stdout)
    norms = re.findall(r"rank \d: norm of the weights (\S+)", run.stdout)
    return [float(loss) for loss in losses], norms


def test_two_processes_train_one_model_through_one_server(server):
    before = server.metric(BATCHES_SERVED)
    losses, (first_rank, second_rank) = run_example("--server", server.address)
    wait_until(lambda: server.metric(BATCHES_SERVED) == before + 3 * 16)
    assert first_rank == second_rank  # though they began from different seeds
    assert losses[2] < losses[1] < losses[0]


@pytest.mark.long
def test_embedded_trains_the_same(server):
    assert run_example() == run_example("--server", server.address)
