"""fit_anchors against YOLOv5's kmean_anchors: nine anchors at 640, judged by the same measure."""

import argparse
import contextlib
import io
import random
from types import SimpleNamespace

import numpy as np
import torch

import benchmarks.peers  # noqa: F401
from assign_core import Head
from assign_core.analysis import fit_anchors
from assign_core.formats import Dataset
from benchmarks.harness import header, race, row, versus
from benchmarks.workloads import as_targets, real_images, synthetic_image

SETS = {"coco-val2017": 5_000, "visdrone2019-val": 548}  # images
SIZE, ANCHOR_T = 640, 4


def as_dataset(images):
    labels = as_targets(images).astype(np.float64)
    names = list(map(str, range(len(images))))
    return Dataset(names, names, np.ones((len(images), 2)), labels, np.arange(len(labels)))


def ours(dataset):
    return np.concatenate(fit_anchors(dataset, Head.preset("yolov5"), SIZE).anchors)


def theirs(images):
    from yolov5.utils.autoanchor import kmean_anchors

    random.seed(0)
    np.random.seed(0)
    dataset = SimpleNamespace(shapes=np.ones((len(images), 2)), labels=images)
    with contextlib.redirect_stderr(io.StringIO()):
        return kmean_anchors(dataset, n=9, img_size=SIZE, thr=ANCHOR_T, verbose=False)


def judge(anchors, images):
    """(fitness, labels lost), computed apart from both contenders."""
    ratios = np.concatenate(images)[:, None, 3:] * SIZE / anchors
    best = np.minimum(ratios, 1 / ratios).min(axis=2).max(axis=1)
    kept = best > 1 / ANCHOR_T
    return best[kept].sum() / len(best), int((~kept).sum())


def measure(name, images, rounds):
    dataset, found = as_dataset(images), {}
    contenders = {
        "peer": lambda _: found.update(peer=theirs(images)),
        "ours": lambda _: found.update(ours=ours(dataset)),
    }
    times = race(contenders, 1, rounds)
    cells = ["{:.4f}, {}".format(*judge(found[who], images)) for who in contenders]
    speed = f"{np.median(times['peer']):.1f} s", versus(times["peer"], times["ours"])
    row(name, f"{len(dataset.labels):,}", *cells, *speed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="folder with the real label sets (default: synthetic)")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    header("Set", "Labels", "Peer: fitness, lost", "Ours: fitness, lost", "Peer", "Ours")
    for name, count in SETS.items():
        rng = np.random.default_rng(0)
        if args.data:
            measure(name, real_images(args.data, name), args.rounds)
        else:
            images = [synthetic_image(rng, name) for _ in range(count)]
            measure(f"like {name}", images, args.rounds)


if __name__ == "__main__":
    main()
