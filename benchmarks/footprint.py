"""Memory of a call against its output, and a CPU server's start time and idle memory."""

import tempfile
import time
import tracemalloc

import psutil

from assign_core import Head, assign
from benchmarks.harness import header, options, row
from benchmarks.workloads import batches
from tests.servers import running

HEAD = Head.preset("yolov5")


def peak_over_output(targets, head):
    assign(targets, head.grids((640, 640)), head)
    tracemalloc.start()  # it sees NumPy's and Numba's allocations
    result = assign(targets, head.grids((640, 640)), head)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / result.buffer.nbytes:.2f}"


def main():
    args = options(__doc__)
    header("Peak / output", "yolov5", "best_fit + rescue")
    for workload in args.workloads:
        targets = batches(workload, args.data)[0][0]
        heads = HEAD, HEAD.replace(collisions="best_fit", rescue=True)
        row(workload, *(peak_over_output(targets, head) for head in heads))

    header("Server", "Ready after", "Idle memory")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first start", "later starts"):
            start = time.perf_counter()
            with running(env={"NUMBA_CACHE_DIR": cache}) as server:
                ready = time.perf_counter() - start
                memory = psutil.Process(server.process.pid).memory_info().rss
            row(name, f"{ready:.1f} s", f"{memory / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
