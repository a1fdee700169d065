"""Run a copy of YOLOv5's train.py offline, and hold every loss against the stock one.

    python -m tests.peers.run_train_script SCRIPT LOG [train.py's arguments]

LOG gets a line of JSON for each call of the loss.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock


def refuse_network(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and type(arguments[1]) is tuple):
        print(f"train.py tried the network: {event}", file=sys.stderr, flush=True)
        os._exit(1)  # it would swallow an exception


def main(script, log, *arguments):
    sys.addaudithook(refuse_network)
    os.environ.update(
        HF_HUB_OFFLINE="1",
        YOLO_AUTOINSTALL="false",
        YOLOv5_AUTOINSTALL="false",
        TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1",  # it reads back the checkpoint that it wrote
    )
    for name in ("roboflow", "roboflow.core.version"):  # imported, and used only for uploads
        sys.modules[name] = MagicMock()

    from benchmarks import peers

    # isort: split
    import numpy as np
    import torch
    import yolov5.utils.loss

    from assign_core import assign

    Path(os.environ["YOLOV5_CONFIG_DIR"], "Arial.ttf").touch()  # or it would download one
    np.trapz = np.trapezoid  # its mAP predates NumPy 2
    torch.set_num_threads(1)

    class Checked(peers.ComputeLoss):
        def __init__(self, model):
            super().__init__(model)
            self.stock = peers.ComputeLoss(model)

        def __call__(self, predictions, given):
            assigned = []

            def counting(*arguments, **keywords):
                assigned.append(True)
                return assign(*arguments, **keywords)

            self.build_targets._source.assign = counting
            loss, parts = super().__call__(predictions, given)
            targets = given[0] if isinstance(given, tuple) else given
            expected, expected_parts = self.stock(predictions, targets)
            call = {
                "training": loss.requires_grad,
                "side": 8 * predictions[0].shape[2],
                "anchors": self.build_targets._source.head.anchors,
                "assigned": bool(assigned),
                "box": parts[0].item(),
                "same": torch.equal(loss, expected) and torch.equal(parts, expected_parts),
            }
            with open(log, "a") as file:
                print(json.dumps(call), file=file)
            return loss, parts

    yolov5.utils.loss.ComputeLoss = Checked
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
