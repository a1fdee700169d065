"""The torch backend against build_targets on the same device. Results are compared first."""

import numpy as np
import torch

from assign_core import Head, Limits, assign
from assign_core.backends.torch_yolo import run_many
from assign_core.layout import layout_for
from benchmarks import peers
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.workloads import batches

HEAD = Head.preset("yolov5")
SHAPES = HEAD.grids((640, 640))
MERGED = 64


def assert_exact(result, expected):
    ours, theirs = (torch.utils._pytree.tree_leaves(x) for x in (result.as_yolov5(), expected))
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


def measure(workload, args, device):
    arrays, batch_size = batches(workload, args.data)
    tensors = [torch.from_numpy(targets).to(device) for targets in arrays]
    preds, peer = peers.predictions(HEAD, SHAPES, batch_size), peers.build_targets(HEAD, device)
    wait = torch.get_device_module(device).synchronize
    for targets in tensors:
        assert_exact(assign(targets, preds, HEAD, backend="torch"), peer(preds, targets))
    contenders = {
        "peer": lambda i: (peer(preds, tensors[i]), wait()),
        "ours": lambda i: (assign(tensors[i], preds, HEAD, backend="torch").as_yolov5(), wait()),
    }
    times, merged = race(contenders, len(arrays), args.rounds), ""
    if workload != "huge":  # from host to host, as in the server
        many = [(arrays[i % len(arrays)], layout_for(HEAD, SHAPES)) for i in range(MERGED)]
        for result, targets in zip(run_many(many, device, Limits()), tensors, strict=False):
            alone = assign(targets, preds, HEAD, backend="torch").numpy()
            assert all(map(np.array_equal, result.regions, alone.regions))
        passes = race({"pass": lambda _: run_many(many, device, Limits())}, 1, args.rounds)
        merged = versus(times["peer"], passes["pass"] / MERGED)
    row(workload, duration(np.median(times["peer"])), versus(times["peer"], times["ours"]), merged)


def main():
    args = options(__doc__, device={"default": "cuda"})
    torch.set_num_threads(1)
    header(f"On {args.device}", "Peer", "One call", f"A batch in a pass of {MERGED}")
    for workload in args.workloads:
        measure(workload, args, torch.device(args.device))


if __name__ == "__main__":
    main()
