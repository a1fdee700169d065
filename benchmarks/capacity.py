"""Batches for each second of server CPU, beside a plain grpcio server around build_targets."""

import itertools
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import psutil

from assign_client import Client
from assign_core import Head, assign
from assign_core.layout import layout_for
from assign_proto import codec
from benchmarks.harness import header, options, row
from benchmarks.workloads import batches
from tests.servers import free_address, running

HEAD = Head.preset("yolov5")
SHAPES = HEAD.grids((640, 640))
CLIENTS, SECONDS = 8, 3


def plain_server(address):
    """As lean as such a server can be: raw bytes both ways, and no checks or metrics."""
    import torch

    from benchmarks import peers

    torch.set_num_threads(1)
    build_targets, predictions = peers.build_targets(HEAD), peers.predictions(HEAD, SHAPES)

    def handle(request, _):
        targets = torch.frombuffer(bytearray(request), dtype=torch.float32).view(-1, 6)
        tcls, tbox, indices, anch = build_targets(predictions, targets)
        narrow = [x.int() for x in (*tcls, *itertools.chain(*indices))]
        return b"".join(x.contiguous().numpy() for x in (*narrow, *tbox, *anch))

    methods = {"Assign": grpc.unary_unary_rpc_method_handler(handle)}
    handlers = [grpc.method_handlers_generic_handler("Plain", methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)  # more threads only fight for the GIL
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination(600)


@contextmanager
def plain_servers(count):
    address, context = free_address(), multiprocessing.get_context("spawn")
    servers = [context.Process(target=plain_server, args=(address,)) for _ in range(count)]
    for server in servers:
        server.start()
    try:
        for server in servers:
            while not psutil.Process(server.pid).net_connections():
                assert server.is_alive()
                time.sleep(0.1)
        yield address, [psutil.Process(server.pid) for server in servers]
    finally:
        for server in servers:
            server.terminate()


def plain(address, arrays):
    own = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, own) as channel:
        yield from map(channel.unary_unary("/Plain/Assign"), map(np.ndarray.tobytes, arrays))


def blocking(address, arrays):
    with Client(address) as client:
        yield from (client.assign(targets, SHAPES, HEAD) for targets in arrays)


def pipelined(address, arrays):
    with Client(address) as client:
        yield from client.assign_many(((targets, SHAPES) for targets in arrays), HEAD)


def per_core(calls, address, processes, arrays):
    def cpu():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def load(end):
        feed = itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(arrays))
        return sum(1 for _ in calls(address, feed))

    with ThreadPoolExecutor(CLIENTS) as clients:
        sum(clients.map(load, [time.monotonic() + 0.5] * CLIENTS))
        before = cpu()
        return sum(clients.map(load, [time.monotonic() + SECONDS] * CLIENTS)) / (cpu() - before)


def wire_bytes(targets):
    request = codec.encode_request(codec.Batch(targets, layout_for(HEAD, SHAPES)))
    return len(request), codec.encode_response(
        assign(targets, SHAPES, HEAD), codec.OWN_COLUMNS
    ).size


def main():
    args = options(__doc__, workloads=("sparse", "mosaic", "dense"))
    header("Workload", "Workers", "Plain server", "`client.assign`", "`assign_many`", "Up / down")
    for workers in (1, 2):
        with running("--workers", workers) as server, plain_servers(workers) as theirs:
            top = psutil.Process(server.process.pid)
            ours = server.address, [top, *top.children()]
            for workload in args.workloads:
                arrays, _ = batches(workload, args.data)
                base = per_core(plain, *theirs, arrays)
                rates = [per_core(calls, *ours, arrays) for calls in (blocking, pipelined)]
                up, down = np.mean([wire_bytes(targets) for targets in arrays], axis=0) / 1000
                cells = (f"{rate:,.0f} ({rate / base:.1f}x)" for rate in rates)
                row(workload, workers, f"{base:,.0f}", *cells, f"{up:.0f} / {down:.0f} kB")


if __name__ == "__main__":
    main()
