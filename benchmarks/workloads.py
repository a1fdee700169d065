"""The four workloads: synthetic look-alikes, or real labels from a data folder."""

import csv
import io
import tarfile
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

BATCHES = 32
# name: (data set, source images, images in the batch)
WORKLOADS = {
    "sparse": ("coco-val2017", 16, 16),
    "mosaic": ("coco-val2017", 64, 16),
    "dense": ("visdrone2019-val", 16, 16),
    "huge": ("visdrone2019-val", 256, 64),
}
# data set: (labels an image, classes, median side, spread of the log of the side)
LOOK_ALIKES = {"coco-val2017": (7.3, 80, 0.1, 1.05), "visdrone2019-val": (71, 10, 0.018, 0.7)}


@cache
def real_images(data, name):
    """Each image's (class, cx, cy, w, h) rows from DATA/NAME.tar.gz, letterboxed into a square."""
    with tarfile.open(Path(data) / f"{name}.tar.gz") as archive:
        files = {
            PurePosixPath(member.name): archive.extractfile(member).read().decode()
            for member in archive
            if member.isfile()
        }
    labels = {path.stem: text for path, text in files.items() if "labels" in path.parts}
    images = []
    for size in csv.DictReader(io.StringIO(files[PurePosixPath(name, "sizes.csv")])):
        text = labels.get(PurePosixPath(size["image"]).stem, "")
        rows = np.array(text.split(), np.float64).reshape(-1, 5)
        scale = np.array([float(size["width"]), float(size["height"])])
        scale /= scale.max()
        rows[:, 1:3] = rows[:, 1:3] * scale + (1 - scale) / 2
        rows[:, 3:5] *= scale
        images.append(rows)
    return images


def synthetic_image(rng, name):
    mean, classes, side, spread = LOOK_ALIKES[name]
    n = rng.poisson(rng.gamma(2, mean / 2))
    size = (side * np.exp(rng.normal(0, spread, (n, 1)) + rng.normal(0, 0.3, (n, 2)))).clip(0, 1)
    centre = size / 2 + rng.random((n, 2)) * (1 - size)
    return np.column_stack([rng.integers(classes, size=n), centre, size])


def as_targets(images, per_image=1):
    """(N, 6) float32 targets, with `per_image` source images laid over each other."""
    rows = [np.insert(boxes, 0, i // per_image, axis=1) for i, boxes in enumerate(images)]
    return np.concatenate(rows).astype(np.float32)


def batches(workload, data=None):
    """(a list of BATCHES target arrays, the batch size)."""
    name, sources, batch_size = WORKLOADS[workload]
    rng = np.random.default_rng(0)

    def draw():
        if data is None:
            return [synthetic_image(rng, name) for _ in range(sources)]
        images = real_images(data, name)
        return [images[i] for i in rng.choice(len(images), sources, replace=False)]

    return [as_targets(draw(), sources // batch_size) for _ in range(BATCHES)], batch_size
