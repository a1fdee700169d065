"""Max-IoU, ATSS and FCOS against torchvision and mmdet in process: time, then peak memory."""

import timeit
from functools import partial

import numpy as np
import torch

from assign_client import Client
from assign_core import Head, assign
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.memory import peak_rise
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


def measure(peer, rounds, **ours):
    """Seconds a call: {name: array}. The original takes up to seconds, so it gets each batch once.

    Each round is its share of the batches, and then a sweep of each of ours over all of them.
    """
    peer(0)  # warm-up
    times = {name: [] for name in ("peer", *ours)}
    for share in np.array_split(range(BATCHES), rounds):
        times["peer"] += [timeit.timeit(partial(peer, i), number=1) for i in share]
        for name, seconds in race(ours, BATCHES, 1).items():
            times[name].extend(seconds)
    return times


def main():
    args = options(
        __doc__,
        ("sparse", "mosaic", "dense"),
        presets={"nargs": "+", "default": list(ORIGINALS), "choices": ORIGINALS},
    )
    torch.set_num_threads(1)
    memory = {}
    with running() as server, Client(server.address) as client:
        header("Preset", "Workload", "Original", "Embedded", "gRPC", "With `as_matched_indices`")
        for name in args.presets:
            for workload in args.workloads:
                calls = contenders(name, workload, args.data, client)
                times = measure(rounds=args.rounds, **calls)
                cells = (versus(times["peer"], times[x]) for x in ("embedded", "remote", "dense"))
                row(name, workload, duration(np.median(times["peer"])), *cells)
                if workload == "dense":
                    memory[name] = [
                        max(peak_rise(partial(calls[x], i)) for i in range(4))
                        for x in ("peer", "embedded", "dense")
                    ]
    header("Peak memory on dense", "Original", "Embedded", "With `as_matched_indices`")
    for name, rises in memory.items():
        row(name, *(f"{rise / 2**20:.1f} MiB" for rise in rises))


if __name__ == "__main__":
    main()
