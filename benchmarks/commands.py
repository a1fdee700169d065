"""labelassign assign and audit as whole processes, from 1 to 500,000 labels."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.audit import FILES, LABELS, generate, timed
from benchmarks.harness import header, row

FORMS = ("assign", "assign --json", "assign -o rows.npz", "audit", "audit --json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the sets are generated")
    parser.add_argument("--labels", type=int, nargs="+", default=[1, 100, 10_000, 500_000])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    header("Labels", *(f"`{form}`" for form in FORMS))
    for labels in args.labels:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            generate(root, 1 + labels * FILES // LABELS, labels)
            os.sync()
            inputs = (root / "labels", "--sizes", root / "sizes.csv")
            timed("audit", *inputs)  # fills the file cache, and may compile the kernel
            cells = []
            for form in FORMS:
                words = [root / word if word.endswith(".npz") else word for word in form.split()]
                runs = [timed(*words, *inputs) for _ in range(args.rounds)]
                cells.append("{:.2f} s, {:,.0f} MB".format(*np.median(runs, axis=0)))
        row(f"{labels:,}", *cells)


if __name__ == "__main__":
    main()
