"""The yolov5 package's own models, hyperparameters and losses, kept offline."""

import logging
from pathlib import Path

import torch
import yaml

from benchmarks.peers import ComputeLoss

# isort: split
import yolov5
from yolov5.models.yolo import Model
from yolov5.utils.segment.loss import ComputeLoss as ComputeSegmentLoss

__all__ = ["HYP", "PACKAGE", "ComputeLoss", "ComputeSegmentLoss", "yolov5_model"]

logging.getLogger("yolov5").setLevel(logging.WARNING)  # or each model lists its layers

PACKAGE = Path(yolov5.__file__).parent
HYP = yaml.safe_load((PACKAGE / "data/hyps/hyp.scratch-low.yaml").read_text())


def yolov5_model(name, classes=80):
    """A model such as "yolov5n", with the same untrained weights each time."""
    torch.manual_seed(0)
    model = Model(str(PACKAGE / f"models/{name}.yaml"), nc=classes)
    model.hyp = dict(HYP)
    return model
