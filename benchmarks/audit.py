"""labelassign audit on a generated set of COCO train's size, against merely reading its files.

Both run as processes of their own, so the audit's time includes Python's start and its imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import header, row
from benchmarks.workloads import LOOK_ALIKES

FILES, LABELS = 118_000, 860_000
SIZES = ((640, 480), (640, 427), (480, 640), (500, 375), (612, 612))
COMMAND = [sys.executable, "-c", "from assign_cli.main import main; main()"]
READ = """
import os, sys, time
start = time.perf_counter()
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        with open(os.path.join(folder, name), "rb") as file:
            file.read()
print(time.perf_counter() - start)
"""


def generate(root, files, labels):
    rng = np.random.default_rng(0)
    _, classes, side, spread = LOOK_ALIKES["coco-val2017"]
    logs = rng.normal(0, spread, (labels, 1)) + rng.normal(0, 0.3, (labels, 2))
    size = (side * np.exp(logs)).clip(0, 1)
    boxes = np.hstack([size / 2 + rng.random((labels, 2)) * (1 - size), size])
    rows = np.column_stack([rng.integers(classes, size=labels), boxes])
    weights = rng.gamma(2, size=files)
    ends = rng.multinomial(labels, weights / weights.sum()).cumsum()
    (root / "labels").mkdir(parents=True)
    for i, part in enumerate(np.split(rows, ends[:-1])):
        text = "%d %.6f %.6f %.6f %.6f\n" * len(part) % tuple(part.flat)
        (root / "labels" / f"{i:012}.txt").write_text(text)
    table = (f"{i:012}.jpg,{w},{h}\n" for i, (w, h) in enumerate(rng.choice(SIZES, files)))
    (root / "sizes.csv").write_text("image,width,height\n" + "".join(table))


def timed(*arguments, output=os.devnull):
    """(seconds, peak memory in MB) of the command. Its progress bar shows on a terminal."""
    # A child's peak includes that of the process that started it, so a small one starts it.
    starter = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[2:], check=True, stdout=open(sys.argv[1], 'w'));"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", starter, *map(str, (output, *COMMAND, *arguments))]
    seconds, peak = map(float, subprocess.check_output(command).split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure(root, labels, model, rounds):
    reads, audits = [], []
    for _ in range(rounds + 1):  # the first fills the file cache, and may compile the kernel
        reads.append(float(subprocess.check_output([sys.executable, "-c", READ, root])))
        options = ["--sizes", root / "sizes.csv", "--model", model, "--json"]
        seconds, peak = timed("audit", root, *options, output=root / ".report")
        assert json.loads((root / ".report").read_text())["labels"] == labels
        audits.append(seconds)
    return np.median(reads[1:]), np.median(audits[1:]), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the set is generated")
    parser.add_argument("--models", nargs="+", default=["yolov5", "fcos", "atss", "retinanet"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    header("Model", "Files", "Labels", "Reading the files", "Goal", "Audit", "Peak memory")
    for share in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            files, labels = FILES // share, LABELS // share
            generate(Path(folder), files, labels)
            os.sync()  # or writing back the new files would run beside the timings
            for model in args.models:
                read, audit, peak = measure(Path(folder), labels, model, args.rounds)
                seconds = (f"{value:.2f} s" for value in (read, 2 * read + 2, audit))
                row(model, f"{files:,}", f"{labels:,}", *seconds, f"{peak:.0f} MB")
    print(f"\n--help: {np.median([timed('--help')[0] for _ in range(5)]):.2f} s")


if __name__ == "__main__":
    main()
