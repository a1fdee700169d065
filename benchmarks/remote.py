"""The service on loopback against YOLOv5's build_targets in process."""

import asyncio
import os
from contextlib import closing

import grpc
import numpy as np
import psutil
import torch

from assign_client import AsyncClient, Client
from assign_client.stream import Stream
from assign_core import Head
from assign_core.checks import host_targets
from assign_core.layout import layout_for
from assign_proto import codec
from benchmarks import peers
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.workloads import batches
from tests.servers import running

HEAD = Head.preset("yolov5")
SHAPES = HEAD.grids((640, 640))


def unary(channel):
    """A plain Assign call, as a client in another language makes it."""
    call = channel.unary_unary(f"/{codec.SERVICE}/Assign")

    def assign(targets, shapes, head):
        batch = codec.Batch(host_targets(targets), layout_for(head, shapes))
        return codec.decode_response(call(codec.encode_request(batch), timeout=30), batch)

    return assign


def measure(workload, args, address):
    arrays, batch_size = batches(workload, args.data)
    tensors = [torch.from_numpy(targets) for targets in arrays]
    preds, peer = peers.predictions(HEAD, SHAPES, batch_size), peers.build_targets(HEAD)
    pairs = [(targets, SHAPES) for targets in arrays] * (1 if workload == "huge" else 4)
    loop, aio = asyncio.new_event_loop(), AsyncClient(address)
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
    with Client(address) as client, channel, closing(Stream(address, client._options, 0)) as bare:
        call = unary(channel)

        def many(i):
            if i == 0:  # the whole sweep
                for result in client.assign_many(pairs, HEAD):
                    result.as_yolov5()

        contenders = {
            "peer": lambda i: peer(preds, tensors[i]),
            "stream": lambda i: client.assign(arrays[i], SHAPES, HEAD).as_yolov5(),
            "empty": lambda i: (bare.send(b""), bare.receive()),
            "many": many,
            "unary": lambda i: call(arrays[i], SHAPES, HEAD).as_yolov5(),
            "asyncio": lambda i: loop.run_until_complete(aio.assign(arrays[i], SHAPES, HEAD)),
        }
        times = race(contenders, len(arrays), args.rounds)
    loop.run_until_complete(aio.close())
    times["many"] = times["many"][:: len(arrays)] / len(pairs)
    return times


def pin(core):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


def main():
    args = options(__doc__, pin={"action": "store_true", "help": "a core each, server and client"})
    torch.set_num_threads(1)
    ours, *_, theirs = sorted(os.sched_getaffinity(0)) * 2
    if args.pin:
        pin(theirs)  # the server inherits it
    with running() as server:
        if args.pin:
            pin(ours)
        results = {name: measure(name, args, server.address) for name in args.workloads}
    header("Workload", "Peer", "`client.assign`", "`assign_many`", "Unary `Assign`", "asyncio")
    for workload, times in results.items():
        cells = (versus(times["peer"], times[x]) for x in ("stream", "many", "unary", "asyncio"))
        row(workload, duration(np.median(times["peer"])), *cells)
    header("p50 / p99", "Peer", "`client.assign` (stream)", "Unary `Assign`", "Empty message")
    for workload, times in results.items():
        tails = (np.percentile(times[x], [50, 99]) for x in ("peer", "stream", "unary", "empty"))
        row(workload, *(" / ".join(map(duration, tail)) for tail in tails))


if __name__ == "__main__":
    main()
