"""The head of a YOLOv5 or YOLOv7 model in memory."""

from typing import Any

import numpy as np

from assign_core.arrays import is_tensor
from assign_core.errors import InvalidInput
from assign_core.head import Head
from assign_core.rules import SizeRatio


def read(model: Any) -> Head:
    model = getattr(model, "ema", model)
    if not hasattr(model, "modules"):
        raise InvalidInput(
            f"model is a {type(model).__name__}; it must be a torch module (for a config file, "
            "use Head.from_file)"
        )
    # Searching all modules sees through DistributedDataParallel, torch.compile and AutoShape.
    modules = list(model.modules())
    found = [m for m in modules if is_tensor(getattr(m, "anchors", None)) and m.anchors.ndim == 3]
    if not found:
        raise InvalidInput(
            "the model has no detection layer with anchors, as YOLOv5 and YOLOv7 have; "
            "for YOLOv8 and later, use assign_core.training"
        )
    if len(found) > 1:
        raise InvalidInput(f"the model has {len(found)} detection layers; pass one model")
    (detect,) = found
    if not is_tensor(getattr(detect, "stride", None)):
        raise InvalidInput("the detection layer has no stride yet; pass the whole, built model")

    # The layer holds grid units. Of all float32 sizes this product is the nearest to the exact
    # one, so dividing it by the stride gives the layer's bits back.
    strides = np.array(detect.stride.tolist(), np.float32)
    anchors = np.array(detect.anchors.tolist(), np.float32) * strides.reshape(-1, 1, 1)
    if (anchors == np.arange(anchors[0].size).reshape(-1, 2)).all():
        raise InvalidInput(
            "the model's anchors are the placeholders of 'anchors: N'; call this after "
            "AutoAnchor has run, or fit them with `labelassign anchors`"
        )
    hyp: dict[str, Any] = next((m.hyp for m in modules if getattr(m, "hyp", None)), {})
    rule = SizeRatio(hyp["anchor_t"]) if "anchor_t" in hyp else SizeRatio()
    return Head(anchors.tolist(), strides.tolist(), rule, getattr(detect, "nc", None))
