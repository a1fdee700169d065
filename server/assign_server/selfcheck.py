"""Before a torch device serves: show that it equals the CPU kernel, and measure where it wins."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch

from assign_core import Head, Limits, SizeRatio
from assign_core.arrays import Array
from assign_core.backends import numba_yolo, torch_yolo
from assign_core.collisions import POLICIES
from assign_core.layout import Layout, layout_for
from assign_core.result import Rows
from assign_server.batching import DeviceWorker, use
from assign_server.settings import Settings, StartupError

_HEADS = [Head.preset(name) for name in ("yolov1", "yolov4", "yolov4-tiny", "yolov5")]
_HEADS.append(Head.preset("yolov7", rule=SizeRatio(reach=1)))
_UNUSABLE = (RuntimeError, AssertionError)  # the latter from a torch built without CUDA
_TRIAL_LABELS = (250_000, 64_000, 16_000, 4_000, 1_000)


def start_devices(
    devices: dict[str, float], settings: Settings, limits: Limits, on_broken: Callable[[], None]
) -> list[DeviceWorker]:
    """`devices` gives the least work that each should get."""
    torch.set_num_threads(1)  # --workers is how a server uses more cores
    workers = []
    for name, least in devices.items():
        try:
            check(torch.device(name))
        except _UNUSABLE as error:
            raise StartupError(f"torch {torch.__version__} cannot use {name}: {error}") from None
        workers.append(DeviceWorker(torch.device(name), settings, limits, least, on_broken))
    return workers


def trial(name: str) -> float | str:
    """The least work at which a device beats the CPU kernel, or why it is of no use."""
    try:
        check(torch.device(name))
        least = break_even(torch.device(name))
    except _UNUSABLE as error:
        return f"torch {torch.__version__} cannot use it: {error}"
    return least if least < math.inf else "the CPU kernel was faster at every size"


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
    use(device)
    for head, collisions in product(_HEADS, POLICIES):
        layouts = [
            layout_for(head.replace(collisions=collisions, rescue=rescue), head.grids(size))
            for rescue, size in ((False, (640, 640)), (True, (448, 832)))
        ]
        batches = [(edge_cases(layout), layout) for layout in layouts]
        results = torch_yolo.run_many(batches, device, Limits())
        for (targets, layout), result in zip(batches, results, strict=True):
            expected = numba_yolo.run(targets, layout, Limits())
            if not isinstance(result, Rows) or not (
                result.counts == expected.counts
                and all(map(np.array_equal, result.regions, expected.regions))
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
