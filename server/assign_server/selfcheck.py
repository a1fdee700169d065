"""Before a torch device serves: show that it equals the CPU kernel, and measure where it wins."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch

from assign_core import Assignment, Head, Limits, SizeRatio
from assign_core.arrays import Array
from assign_core.backends import numba_yolo, torch_yolo
from assign_core.collisions import POLICIES
from assign_core.layout import Layout, layout_for
from assign_server.batching import DeviceWorker
from assign_server.logs import fields, log
from assign_server.settings import Settings, StartupError

_HEADS = [Head.preset(name) for name in ("yolov1", "yolov4", "yolov4-tiny", "yolov5")]
_HEADS.append(Head.preset("yolov7", rule=SizeRatio(reach=1)))
_TRIAL_LABELS = (250_000, 64_000, 16_000, 4_000, 1_000)


def start_devices(
    names: list[str], settings: Settings, limits: Limits, on_broken: Callable[[], None]
) -> list[DeviceWorker]:
    optional = settings.device == settings.backend == "auto"
    if names != ["cpu"] and not torch.cuda.is_available():
        if not optional:
            raise StartupError(f"torch {torch.__version__} cannot use CUDA here")
        log.info("there is a GPU, but torch cannot use it", extra=fields(torch=torch.__version__))
        return []
    torch.set_num_threads(1)  # --workers is how a server uses more cores
    workers = []
    for device in map(torch.device, names):
        check(device)
        least = break_even(device) if optional else 0
        workers.append(DeviceWorker(device, settings, limits, least, on_broken))
    return workers


def edge_cases(layout: Layout, n: int = 300) -> Array:
    """Labels on, and one float beside, the cell edges and size thresholds of a layout."""
    rng = np.random.default_rng(0)
    grids = np.array(layout.shapes)[rng.integers(len(layout.shapes), size=n), ::-1]
    centres = rng.integers(2 * grids + 1) / (2 * grids)
    anchors = rng.choice(np.array(layout.head.as_table()[0]), n) / layout.image_size[::-1]
    sizes = (anchors * rng.choice([0, 0.25, 1, 1, 4], (n, 2))).clip(0, 1.5)
    boxes = np.hstack([centres, sizes]).astype(np.float32)
    boxes = np.nextafter(boxes, boxes * rng.integers(3, size=boxes.shape).astype(np.float32))
    boxes[-n // 4 :, :2] = boxes[: -(-n // 4), :2]  # collisions
    return np.hstack([rng.integers(2, size=(n, 2)), boxes]).astype(np.float32)


def check(device: torch.device) -> None:
    for head, collisions in product(_HEADS, POLICIES):
        layouts = [
            layout_for(head.replace(collisions=collisions, rescue=rescue), head.grids(size))
            for rescue, size in ((False, (640, 640)), (True, (448, 832)))
        ]
        batches = [(edge_cases(layout), layout) for layout in layouts]
        results = torch_yolo.run_many(batches, device, Limits())
        for (targets, layout), result in zip(batches, results, strict=True):
            expected = numba_yolo.run(targets, layout, Limits())
            if not isinstance(result, Assignment) or not (
                result.counts == expected.counts and np.array_equal(result.buffer, expected.buffer)
            ):
                raise StartupError(
                    f"{device} differs from the CPU kernel under {head.rule} with "
                    f"collisions={collisions!r}, so it will not serve; try --device cpu"
                )


def break_even(device: torch.device) -> float:
    """The labels times anchors from which a pass on `device`, copies included, is the faster."""
    head = Head.preset("yolov5")
    layout = layout_for(head, head.grids((640, 640)))
    least = math.inf
    for n in _TRIAL_LABELS:
        targets = edge_cases(layout, n)
        on_device = partial(torch_yolo.run_many, [(targets, layout)], device, Limits())
        on_cpu = partial(numba_yolo.run, targets, layout, Limits())
        if _best_time(on_device) >= _best_time(on_cpu):
            break
        least = n * sum(head.anchor_counts)
    return least


def _best_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))
