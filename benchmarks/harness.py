"""What all benchmarks share: options, interleaved timing, and a Markdown table."""

import argparse
import time

import numpy as np

from benchmarks.workloads import WORKLOADS


def options(description, workloads=tuple(WORKLOADS), **extra):
    """Parse the command line; `extra` maps further flags to their add_argument keywords."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", help="folder with the real label sets (default: synthetic)")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--workloads", nargs="+", default=workloads, choices=WORKLOADS)
    for flag, keywords in extra.items():
        parser.add_argument(f"--{flag}", **keywords)
    return parser.parse_args()


def race(contenders, count, rounds):
    """Seconds a call: {name: array}. Each contender is called with 0 to count - 1.

    They take turns, a sweep each, so that all meet the same machine. The first round is warm-up.
    """
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            for i in range(count):
                start = time.perf_counter()
                call(i)
                times[name].append(time.perf_counter() - start)
    return {name: np.array(seconds[count:]) for name, seconds in times.items()}


def duration(seconds):
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def versus(peer, ours):
    """A table cell: the ratio of median times, and our own time."""
    return f"{np.median(peer) / np.median(ours):.1f}x ({duration(np.median(ours))})"


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
