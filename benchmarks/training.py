"""What assignment costs a training process: the drop-in, the loader, the loss, a whole step."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader

from assign_client import Client
from assign_core import Head
from assign_core.training import AssignCollate, BuildSegmentTargets, BuildTargets, DetectionLoss
from benchmarks import peers
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.workloads import batches
from benchmarks.yolov5_models import ComputeLoss, ComputeSegmentLoss, yolov5_model
from tests.servers import running

HEAD, SIZE = Head.preset("yolov5", num_classes=80), (640, 640)
STEP_IMAGES = 16  # a step on more would not fit a small machine's memory


def drop_ins(tensors, batch_size, client, rounds):
    preds = peers.predictions(HEAD, HEAD.grids(SIZE), batch_size)
    segment_loss = ComputeSegmentLoss(yolov5_model("segment/yolov5n-seg"), overlap=True)
    functions = {
        "peer": peers.build_targets(HEAD),
        "drop-in": BuildTargets(HEAD),
        "remote": BuildTargets(HEAD, assign=client.assign),
        "segment peer": segment_loss.build_targets,
        "segment": BuildSegmentTargets(HEAD, overlap=True),
    }
    contenders = {name: lambda i, f=f: f(preds, tensors[i]) for name, f in functions.items()}
    return race(contenders, len(tensors), rounds)


def from_loader(head, tensors, batch_size, rounds):
    """The training process's time to take an item that a real worker has ready, and to free it."""
    images = torch.empty(1).expand(batch_size, 3, *SIZE)
    collate = AssignCollate(lambda i: (images, tensors[i]), head)
    preds, build_targets = peers.predictions(head, head.grids(SIZE), batch_size), BuildTargets(head)

    def make(order):
        name, i = order
        *_, result = collate(i)
        return result.buffer if name == "tensor" else result

    # One worker serves all kinds, shuffled, so that they meet the same core and queue.
    times = {"tensor": [], "result": [], "used": []}
    orders = [(name, i) for i in range(len(tensors)) for name in times] * rounds
    np.random.default_rng(0).shuffle(orders)
    loader = DataLoader(
        orders, None, collate_fn=make, num_workers=1, multiprocessing_context="fork"
    )
    times |= race({"in process": lambda i: build_targets(preds, tensors[i])}, len(tensors), 2)
    pause = 0.002 + 4 * times["in process"].max()
    items = iter(loader)
    for name, _ in orders:
        start = time.perf_counter()
        item = next(items)
        if name == "used":
            build_targets(preds, item)
        seconds = time.perf_counter() - start
        time.sleep(pause)  # a step: the worker runs ahead, and lets go of this item
        start = time.perf_counter()
        del item
        times[name].append(seconds + time.perf_counter() - start)
    times["bytes"] = [collate(i)[-1].buffer.nbytes for i in range(len(tensors))]
    return {name: np.median(values) for name, values in times.items()}


def losses(tensors, batch_size, rounds):
    """Assignment, loss and its gradient."""
    preds = [torch.randn(batch_size, 3, *grid, 85, requires_grad=True) for grid in HEAD.grids(SIZE)]
    functions = {"peer loss": ComputeLoss(yolov5_model("yolov5n")), "loss": DetectionLoss(HEAD)}
    contenders = {
        name: lambda i, f=f: torch.autograd.grad(f(preds, tensors[i])[0], preds)
        for name, f in functions.items()
    }
    return race(contenders, 1, rounds)


def whole_step(tensors, batch_size):
    """A stock yolov5n step: forward, loss, backward and update."""
    model = yolov5_model("yolov5n")
    compute_loss, optimizer = ComputeLoss(model), torch.optim.SGD(model.parameters(), lr=1e-4)
    images = torch.rand(batch_size, 3, *SIZE)

    def step(i):
        optimizer.zero_grad()
        compute_loss(model(images), tensors[i])[0].backward()
        optimizer.step()

    return race({"step": step}, 1, 2)


def measure(workload, client, args):
    """(Median times by name, from_loader's figures by preset.)"""
    arrays, batch_size = batches(workload, args.data)
    tensors = [torch.from_numpy(targets) for targets in arrays]
    times = drop_ins(tensors, batch_size, client, args.rounds)
    loaded = {"yolov5": from_loader(HEAD, tensors, batch_size, args.rounds // 2 + 1)}
    if batch_size <= STEP_IMAGES:
        loaded["retinanet"] = from_loader(Head.preset("retinanet"), tensors, batch_size, 1)
        if not args.brief:
            times |= losses(tensors, batch_size, args.rounds) | whole_step(tensors, batch_size)
    return {name: np.median(seconds) for name, seconds in times.items()}, loaded


def main():
    args = options(__doc__, brief={"action": "store_true", "help": "skip losses and whole steps"})
    torch.set_num_threads(1)
    with running() as server, Client(server.address) as client:
        results = {workload: measure(workload, client, args) for workload in args.workloads}

    header("Workload", "build_targets", "Drop-in", "Drop-in, remote", "Segmentation drop-in")
    for workload, (t, _) in results.items():
        ours = versus(t["peer"], t["drop-in"]), versus(t["peer"], t["remote"])
        row(workload, duration(t["peer"]), *ours, versus(t["segment peer"], t["segment"]))

    header("From a worker", "Size", "Plain tensor", "Result", "Checked and split", "In process")
    for workload, (_, loaded) in results.items():
        for preset, t in loaded.items():
            ours = (f"{t[x] / t['tensor']:.2f} ({duration(t[x])})" for x in ("result", "used"))
            name, size = f"{workload}, {preset}", f"{t['bytes'] / 1e3:,.0f} kB"
            row(name, size, duration(t["tensor"]), *ours, duration(t["in process"]))

    stepped = {workload: result for workload, result in results.items() if "step" in result[0]}
    if stepped:
        header("Workload", "Step", "Drop-in saves", "Loader saves", "ComputeLoss", "DetectionLoss")
    for workload, (t, loaded) in stepped.items():
        costs = t["drop-in"], loaded["yolov5"]["used"]
        saved = (f"{(t['peer'] - cost) / t['step']:.3%}" for cost in costs)
        loss = duration(t["peer loss"]), versus(t["peer loss"], t["loss"])
        row(workload, f"{t['step']:.2f} s", *saved, *loss)


if __name__ == "__main__":
    main()
