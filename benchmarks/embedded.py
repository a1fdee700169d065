"""assign() against YOLOv5's build_targets, and every other YOLO rule against our YOLOv5 rule."""

import numpy as np
import torch

from assign_core import Head, SizeRatio, assign
from benchmarks import peers
from benchmarks.harness import duration, header, options, race, row, versus
from benchmarks.workloads import batches

YOLOV5 = Head.preset("yolov5")
OTHERS = {name: Head.preset(name) for name in ("yolov1", "yolov2", "yolov3", "yolov4")}
OTHERS["v7 auxiliary"] = Head.preset("yolov7", rule=SizeRatio(reach=1))


def measure(workload, args):
    arrays, batch_size = batches(workload, args.data)
    tensors = [torch.from_numpy(targets) for targets in arrays]
    preds = peers.predictions(YOLOV5, YOLOV5.grids((640, 640)), batch_size)
    peer = peers.build_targets(YOLOV5)

    def with_numpy(head):
        shapes = head.grids((640, 640))
        return lambda i: assign(arrays[i], shapes, head).as_yolov5()

    contenders = {
        "peer": lambda i: peer(preds, tensors[i]),
        "numpy": with_numpy(YOLOV5),
        "torch": lambda i: assign(tensors[i], preds, YOLOV5).as_yolov5(),
        "options": with_numpy(YOLOV5.replace(collisions="best_fit", rescue=True)),
        "backend": lambda i: assign(tensors[i], preds, YOLOV5, backend="torch").as_yolov5(),
        **{name: with_numpy(head) for name, head in OTHERS.items()},
    }
    return np.mean([len(x) for x in arrays]), race(contenders, len(arrays), args.rounds)


def main():
    args = options(__doc__)
    torch.set_num_threads(1)
    results = {workload: measure(workload, args) for workload in args.workloads}
    header("Workload", "Labels", "Peer", "NumPy", "torch", "best_fit + rescue", "torch backend")
    for workload, (labels, times) in results.items():
        cells = (versus(times["peer"], times[x]) for x in ("numpy", "torch", "options", "backend"))
        row(workload, f"{labels:,.0f}", duration(np.median(times["peer"])), *cells)
    header("Cost against yolov5", *OTHERS)
    for workload, (_, times) in results.items():
        row(workload, *(f"{np.median(times[x]) / np.median(times['numpy']):.2f}" for x in OTHERS))


if __name__ == "__main__":
    main()
