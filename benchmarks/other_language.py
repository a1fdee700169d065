"""Latency of unary calls from C++, with generated stubs. Needs .ci/install-tools."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

from assign_core import assign
from benchmarks.harness import duration, header, row
from benchmarks.workloads import batches
from tests.servers import running
from tests.support import ROOT, SHAPES, YOLOV5

SIZES = (1, 100, 10_000, 500_000)
REFUSALS = "labelassign_overloads_total"
BUILD = ROOT / "build/other_language"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="folder with the real label sets (default: synthetic)")
    parser.add_argument("--seconds", type=float, default=3, help="of calls at each size")
    args = parser.parse_args()
    source = Path(__file__).with_suffix(".cc")
    make = ["make", "-s", "-C", ROOT / "examples/cpp", f"BUILD={BUILD}", f"SOURCE={source}"]
    subprocess.run(make, check=True)
    labels = np.concatenate(batches("mosaic", args.data)[0])

    header("Labels", "Reply", "Calls", "Retries", "Median", "90th percentile")
    with running() as server:
        for size in SIZES:
            targets = np.resize(labels, (size, 6))  # repeats them as needed
            command = [BUILD / "assign", server.address, str(args.seconds)]
            before = server.metric(REFUSALS)
            printed = subprocess.check_output(command, input=targets.tobytes())
            positives, reply_bytes, *seconds = map(float, printed.split())
            assert positives == sum(len(x.src) for x in assign(targets, SHAPES, YOLOV5).levels)
            times = map(duration, np.percentile(seconds, [50, 90]))
            counts = f"{len(seconds):,}", int(server.metric(REFUSALS) - before)
            row(f"{size:,}", f"{reply_bytes / 1000:,.1f} kB", *counts, *times)


if __name__ == "__main__":
    main()
