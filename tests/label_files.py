"""Small data sets on disk and in memory, for the tests of readers, analysis and commands."""

import json

import numpy as np

from assign_core.formats import Dataset
from tests.support import ROOT

SAMPLE = ROOT / "examples/sample"
BOX = "0 .5 .5 .1 .1\n"
CLEAN = [[0, 0.5, 0.5, 0.1, 0.1], [1, 0.25, 0.75, 0.2, 0.3]]


def write(root, files):
    """Write {relative path: text or bytes} under `root`, and return it."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def coco(*annotations, width=200, height=100):
    """One image, and the categories 3 (cat) and 10 (dog)."""
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.jpg", "width": width, "height": height}],
            "categories": [{"id": 10, "name": "dog"}, {"id": 3, "name": "cat"}],
            "annotations": [
                {"id": 100 + i, "image_id": 7, "category_id": 3, **annotation}
                for i, annotation in enumerate(annotations)
            ],
        }
    )


def bndbox(*corners):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=False)
    return "<bndbox>" + "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags) + "</bndbox>"


def voc(*objects, width=200, height=100):
    """The first object is on line 2."""
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    lines = [f"<annotation>{size}", *(f"<object>{x}</object>" for x in objects), "</annotation>"]
    return "\n".join(lines)


def in_memory(targets):
    """Square images with these targets, ordered by image. A label's line is its row plus one."""
    labels = np.array(targets, np.float64).reshape(-1, 6)
    labels = labels[np.argsort(labels[:, 0], kind="stable")]
    names = [str(i) for i in range(int(labels[:, 0].max(initial=0)) + 1)]
    files = [f"{name}.txt" for name in names]
    return Dataset(names, files, np.ones((len(names), 2)), labels, np.arange(len(labels)) + 1)


def assert_rows(dataset, rows):
    np.testing.assert_allclose(dataset.labels[:, 1:], rows, atol=1e-9)
