"""TaskAligned against ultralytics' TaskAlignedAssigner: time and peak memory of one call."""

from functools import partial
from importlib import import_module

import numpy as np
import torch

from assign_core.training import TaskAligned
from benchmarks import peers  # noqa: F401
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.memory import peak_rise
from benchmarks.task_aligned_inputs import trained_like_inputs
from benchmarks.workloads import batches

SETTINGS = {"topk": 10, "alpha": 0.5, "beta": 6.0}  # as in training


def whole_image_boxes(per_image):
    """The worst case: nearly every anchor is inside every box, and the original pads nothing."""
    rng = np.random.default_rng(0)
    images = np.arange(16).repeat(per_image)
    boxes = rng.uniform([0, 0.49, 0.49, 0.96, 0.96], [10, 0.51, 0.51, 1, 1], (len(images), 5))
    boxes[:, 0] //= 1
    return np.column_stack([images, boxes]).astype(np.float32)


def cases(args):
    """(name, a list of target arrays, the batch size)."""
    for workload in args.workloads:
        arrays, batch_size = batches(workload, args.data)
        yield workload, arrays[: args.batches], batch_size
    if args.extremes:
        dense = batches("dense", args.data)[0][0]
        for name, images in (("spread evenly", 16), ("in two images", 2)):
            moved = dense.copy()
            moved[:, 0] = np.arange(len(dense)) % images
            yield f"dense labels {name}", [moved], 16
        for count in (1, 30):
            yield f"whole-image boxes, {count} an image", [whole_image_boxes(count)], 16


def peak_bytes(call, device):
    """How far one call raises the GPU's allocated memory, or the process's resident memory."""
    if device.type != "cuda":
        return peak_rise(call)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call()
    return torch.cuda.max_memory_allocated(device) - before


def measure(arrays, batch_size, args):
    """({name: seconds of each call}, {name: peak bytes of each batch})."""
    inputs = [
        [x.to(args.device) for x in trained_like_inputs(t, batch_size, num_classes=args.classes)]
        for t in arrays
    ]
    settings = {**SETTINGS, "num_classes": args.classes, "topk2": args.topk2}
    peer = import_module("ultralytics.utils.tal").TaskAlignedAssigner(**settings)
    ours = TaskAligned(**settings)

    def run(assigner, i):
        assigner(*inputs[i])
        if args.device.type == "cuda":
            torch.cuda.synchronize(args.device)

    assigners = {"peer": peer, "five": ours, "positives": ours.positives}
    contenders = {name: partial(run, assigner) for name, assigner in assigners.items()}
    times = race(contenders, len(inputs), args.rounds)
    return times, {
        name: [peak_bytes(partial(call, i), args.device) for i in range(len(inputs))]
        for name, call in contenders.items()
    }


def main():
    args = options(
        __doc__,
        ("sparse", "mosaic", "dense"),
        device={"type": torch.device, "default": "cpu"},
        batches={"type": int, "default": 8, "help": "how many to rotate over, at 45 MB each"},
        classes={"type": int, "default": 80, "help": "VisDrone (dense, huge) has only 10"},
        topk2={"type": int, "help": "1 for YOLO26's one-to-one head"},
        extremes={"action": "store_true", "help": "add crowded images and very large boxes"},
    )
    torch.set_num_threads(1)
    results = {
        name: (np.mean([len(x) for x in arrays]), *measure(arrays, batch_size, args))
        for name, arrays, batch_size in cases(args)
    }
    header("Time", "Labels", "Peer", "Five outputs", "Positives only")
    for name, (labels, times, _) in results.items():
        cells = (versus(times["peer"], times[x]) for x in ("five", "positives"))
        row(name, f"{labels:,.0f}", duration(np.median(times["peer"])), *cells)
    for batch, pick in (("worst", np.max), ("median", np.median)):
        header(f"Peak memory, {batch} batch", "Peer", "Five outputs", "Positives only")
        for name, (_, _, peaks) in results.items():
            peer, *ours = (pick(x) / 1e6 for x in peaks.values())
            row(name, f"{peer:,.0f} MB", *(f"{x / peer:.1%} ({x:.0f} MB)" for x in ours))


if __name__ == "__main__":
    main()
