"""Assign a data set with Ray Data's map_batches, through the service or embedded.

    pip install 'ray[data]'
    python examples/ray_data.py [--server 127.0.0.1:50051] [--output FOLDER]

It starts a private cluster on this machine. On your own, call ray.init() and keep the rest.
"""

import argparse
import os
import site
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from assign_client import Client
from assign_core import Head, assign

IMAGE_SIZE = (640, 640)


class AssignImages:
    """Adds each image's positives to its row, so they survive shuffling and rebatching.

    labels: (n, 5): class, cx, cy, w, h. slots: (m, 5): level, a, gj, gi, class. tbox: (m, 4).
    """

    def __init__(self, head, server=None):
        self.head = head
        self.assign = Client(server).assign if server else assign  # one connection an actor

    def __call__(self, batch):
        images = batch["labels"]
        targets = np.concatenate([np.insert(x, 0, i, axis=1) for i, x in enumerate(images)])
        grids = self.head.grids(IMAGE_SIZE)
        result = self.assign(targets, grids, self.head, image_size=IMAGE_SIZE)

        b, a, gj, gi, tcls, _, tbox, _ = map(np.concatenate, zip(*result.levels, strict=True))
        level = np.repeat(np.arange(len(grids)), [len(x.b) for x in result.levels])
        slots = np.column_stack([level, a, gj, gi, tcls])
        own = [b == i for i in range(len(images))]
        return {**batch, "slots": [slots[x] for x in own], "tbox": [tbox[x] for x in own]}


def read_labels(row):
    """Stands for your reader: up to 11 random labels, which follow from the image's id."""
    rng = np.random.default_rng(row["id"])
    n = rng.integers(12)
    columns = rng.integers(80, size=n), rng.uniform(0.2, 0.8, (n, 2)), rng.random((n, 2)) * 0.4
    return {**row, "labels": np.column_stack(columns).astype(np.float32)}


@contextmanager
def private_ray():
    """Ray on loopback alone, with no dashboard, no usage reports and no look-ups outside."""
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Even with usage reports off, Ray asks the clouds' metadata addresses where it runs,
        # unless it finds this file in the home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),  # packages in the real home stay importable
            RAY_USAGE_STATS_ENABLED="0",
            # On any system, 0 keeps Ray on loopback. Else it asks for the route to 8.8.8.8.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray  # reads those settings

        ray.init(
            address="local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=256 * 2**20,
            logging_level="warning",
            _temp_dir=home,
        )
        try:
            yield ray
        finally:
            ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", help="address of a labelassign server (default: embedded)")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--output", type=Path, help="folder to write Parquet files to")
    args = parser.parse_args()

    with private_ray() as ray:
        images = ray.data.range(args.images).map(read_labels)
        assigned = images.map_batches(
            AssignImages,
            fn_constructor_args=(Head.preset("yolov5"), args.server),
            batch_size=64,
            compute=ray.data.ActorPoolStrategy(size=2),
            num_cpus=0.5,  # leaves a CPU for the tasks that read
        ).materialize()
        positives = sum(len(row["slots"]) for row in assigned.iter_rows())
        print(f"{assigned.count()} images, {positives} positives")
        if args.output:
            assigned.write_parquet(str(args.output.resolve()))


if __name__ == "__main__":
    main()
