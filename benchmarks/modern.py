"""Max-IoU, ATSS and FCOS against torchvision and mmdet in process: time, then peak memory.

The originals take up to seconds a batch; --batches and --rounds shorten the run.
"""

import ctypes
import re
from pathlib import Path

import numpy as np
import torch

from assign_client import Client
from assign_core import Head, assign
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.modern_peers import ORIGINALS, pixel_boxes
from benchmarks.workloads import BATCHES, batches
from tests.servers import running

SIZE = (640, 640)


def contenders(name, workload, data, client):
    """The original gets its anchors and pixel boxes ready made; our calls start from targets."""
    arrays, batch_size = batches(workload, data)
    head = Head.preset(name)
    shapes = head.grids(SIZE)
    _, match = ORIGINALS[name](shapes, SIZE)
    boxes = [pixel_boxes(targets, batch_size, SIZE) for targets in arrays]

    def ours(call, i):
        return call(arrays[i], shapes, head, batch_size=batch_size)

    return {
        "peer": lambda i: match(boxes[i]),
        "embedded": lambda i: ours(assign, i).levels,
        "remote": lambda i: ours(client.assign, i).levels,
        "dense": lambda i: ours(assign, i).as_matched_indices(),
    }


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_rise(call, count):
    """The most MiB by which one call raises the resident set. Needs Linux and glibc."""
    rises = []
    for i in range(count):
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        before = resident("VmRSS")
        kept = call(i)
        rises.append(resident("VmHWM") - before)
        del kept
    return max(rises)


def main():
    args = options(
        __doc__,
        ("sparse", "mosaic", "dense"),
        presets={"nargs": "+", "default": list(ORIGINALS), "choices": ORIGINALS},
        batches={"type": int, "default": BATCHES, "choices": range(1, BATCHES + 1), "metavar": "N"},
    )
    torch.set_num_threads(1)
    memory = {}
    with running() as server, Client(server.address) as client:
        header("Preset", "Workload", "Original", "Embedded", "gRPC", "With `as_matched_indices`")
        for name in args.presets:
            for workload in args.workloads:
                calls = contenders(name, workload, args.data, client)
                times = race(calls, args.batches, args.rounds)
                cells = (versus(times["peer"], times[x]) for x in ("embedded", "remote", "dense"))
                row(name, workload, duration(np.median(times["peer"])), *cells)
                if workload == "dense":
                    kinds = ("peer", "embedded", "dense")
                    memory[name] = [peak_rise(calls[x], min(args.batches, 4)) for x in kinds]
    header("Peak memory on dense", "Original", "Embedded", "With `as_matched_indices`")
    for name, rises in memory.items():
        row(name, *(f"{rise:.1f} MiB" for rise in rises))


if __name__ == "__main__":
    main()
