"""Write tests/vectors/yolov5 with the installed yolov5: python -m tests.peers.record_vectors"""

import json

import numpy as np
import torch

from assign_core import Head, SizeRatio
from benchmarks import peers
from tests.support import ROOT, YOLOV5, edge_targets, random_targets

ODD = Head([[(7.5, 9), (21, 11.25)], [(50, 44), (90, 130)]], (12, 24), SizeRatio(2.91))
CASES = {
    "everyday": (YOLOV5, (640, 640), False),
    "edges_wide": (YOLOV5, (384, 640), True),
    "edges_four_levels": (Head.preset("yolov5-p6"), (1280, 832), True),
    "edges_odd_head": (ODD, (168, 312), True),
}

for seed, (name, (head, size, on_edges)) in enumerate(CASES.items()):
    shapes = head.grids(size)
    targets = edge_targets(seed, 80, head, shapes) if on_edges else random_targets(seed, 80)
    numbered = targets.copy()
    numbered[:, 1] = np.arange(len(targets))  # so that tcls tells the source row
    original, predictions = peers.build_targets(head), peers.predictions(head, shapes)
    tcls, tbox, indices, anch = original(predictions, torch.from_numpy(targets))
    src, *_ = original(predictions, torch.from_numpy(numbered))
    arrays = {"targets": targets, "shapes": shapes, "image_size": size}
    arrays["params"] = json.dumps({"anchor_t": head.rule.anchor_t})
    for i, anchors in enumerate(head.anchors):
        level = dict(zip(("b", "a", "gj", "gi"), indices[i], strict=True))
        level |= {"tcls": tcls[i], "src": src[i], "tbox": tbox[i], "anch": anch[i]}
        level["anchors_px"] = np.float32(anchors)
        arrays |= {f"{key}_{i}": np.asarray(value) for key, value in level.items()}
    np.savez_compressed(ROOT / f"tests/vectors/yolov5/{name}.npz", **arrays)
