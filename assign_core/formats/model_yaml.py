"""YOLOv5's and YOLOv7's model and hyperparameter yaml. Nothing in a file is ever evaluated."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from assign_core.checks import MAX_ANCHORS, MAX_CELLS, count, number
from assign_core.errors import InvalidInput
from assign_core.formats import model_config as config
from assign_core.formats.model_config import GIVE_STRIDES, File
from assign_core.head import Head, Sizes, checked_strides
from assign_core.rules import SizeRatio

DETECTORS = {"Detect", "Segment", "IDetect", "IAuxDetect", "IBin", "IKeypoint"}
UNSIZED = (1, 1)  # stands for each anchor of a model that only says how many it wants

# Modules that keep the grid.
_KEEPS = re.compile(
    r"(Rep)?(Bottleneck|ResX?|Ghost|ST2?)(CSP[ABC]?)?|C3(TR|SPP|Ghost|x)?|(Ghost)?SPP(F|CSPC)?"
    r"|SwinTransformer2?Block|TransformerBlock|Concat|Chuncat|Shortcut|Foldcut|Sum|Implicit[AM]"
    r"|nn\.(BatchNorm2d|ZeroPad2d|Identity|Dropout|Dropout2d|ReLU|LeakyReLU|SiLU)"
)
# The others, by the argument that holds their step: (its position, its default, the power of it
# that multiplies the stride).
_CONVOLUTIONS = (
    "Conv DWConv GhostConv GhostBottleneck RepConv RepConv_OREPA RobustConv CrossConv MixConv2d "
    "Focus nn.Conv2d"
)
_STEPS = {
    **dict.fromkeys(_CONVOLUTIONS.split(), (2, 1, 1)),
    **dict.fromkeys(("nn.ConvTranspose2d", "DWConvTranspose2d"), (2, 1, -1)),
    **dict.fromkeys(("nn.MaxPool2d", "nn.AvgPool2d"), (1, None, 1)),  # by default, the kernel
    "nn.Upsample": (1, None, -1),
    "Contract": (0, 2, 1),
    "Expand": (0, 2, -1),
    "MP": (0, 2, 1),
    "SP": (1, 1, 1),
    "DownC": (1, 2, 1),
}
_FIXED_STEPS = {"Focus": 2, "ReOrg": 2, "Stem": 4, "GhostStem": 4}


class Layer(NamedTuple):
    name: str  # for messages
    sources: list[int]
    repeats: int
    module: str
    args: list[Any]


def read(
    path: File, hyp: File | Mapping[str, Any] | None, strides: Any, *, to_fit: bool = False
) -> Head:
    """With `to_fit`, either file may ask for fitted anchors, as in `anchors: 3`."""
    rule, wanted = SizeRatio(), None
    if isinstance(hyp, Mapping):
        rule, wanted = _settings(hyp, to_fit)
    elif hyp is not None:
        with config.opened(hyp) as text:
            rule, wanted = _settings(_mapping(text), to_fit)
    with config.opened(path) as text:
        model = _mapping(text)
        layers = _layers(model)
        listed = wanted or _listed(model, layers)
        if isinstance(listed, int | float) and not to_fit:
            raise _placeholder(listed)
        strides = _strides(model, layers) if strides is None else strides
        strides = checked_strides(strides)
        anchors = _anchors(listed, len(strides))
        if config.opposed(anchors, strides):  # YOLOv5 turns them round too
            anchors.reverse()
        order = config.finest_first(strides)
        # No num_classes: training replaces the file's nc with the data set's.
        return Head([anchors[i] for i in order], [strides[i] for i in order], rule)


def _mapping(text: str) -> dict[Any, Any]:
    try:
        content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidInput(f"not valid yaml: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InvalidInput("not a yaml file of 'key: value' lines")
    return {str(key).lower(): value for key, value in content.items()}


def _number(name: str, value: Any) -> float:
    """Through text, since yaml leaves 1e1 and quoted numbers as strings."""
    try:
        return float(value if isinstance(value, str) else reprlib.repr(value))
    except ValueError:
        raise InvalidInput(f"{name} is {reprlib.repr(value)}; it must be a number") from None


def _placeholder(value: Any) -> InvalidInput:
    return InvalidInput(
        f"'anchors: {reprlib.repr(value)}' asks training to fit anchors and gives no sizes; fit "
        "them with `labelassign anchors`, list them in the model yaml, and drop this line"
    )


def _settings(hyp: Mapping[str, Any], to_fit: bool) -> tuple[SizeRatio, Any]:
    """The rule, and the number of anchors to fit on each level, if any."""
    if hyp.get("anchors") and not to_fit:
        raise _placeholder(hyp["anchors"])
    if "anchor_t" not in hyp:
        raise InvalidInput("there is no anchor_t; is this a set of hyperparameters?")
    return SizeRatio(_number("anchor_t", hyp["anchor_t"])), hyp.get("anchors")


def _layers(model: dict[str, Any]) -> list[Layer]:
    layers: list[Layer] = []
    for part in ("backbone", "head"):
        rows = model.get(part) or []
        for row in rows if isinstance(rows, list) else [rows]:
            match row:
                case [int() | list() as sources, int(repeats), str(module), list(args)]:
                    sources = sources if isinstance(sources, list) else [sources]
                    if all(isinstance(source, int) for source in sources):
                        name = f"layer {len(layers)} ({module:.40})"
                        layers.append(Layer(name, sources, repeats, module, args))
                        continue
            raise InvalidInput(
                f"layer {len(layers)} is {reprlib.repr(row)}; "
                "it must be [from, number, module, args]"
            )
    return layers


def _listed(model: dict[str, Any], layers: Sequence[Layer]) -> Any:
    """What the model says for its anchors."""
    levels = model.get("anchors")
    if layers and layers[-1].module in DETECTORS:
        match layers[-1].args:
            case [_, list() | int() as own, *_] if levels is not None or isinstance(own, list):
                levels = own  # written in place of the name `anchors`
    if levels is None:
        raise InvalidInput(
            "the model has no anchors; for YOLOv8 and later, use assign_core.training"
            if layers
            else "not a model yaml: there are no 'anchors', 'backbone' and 'head'"
        )
    return levels


def _anchors(levels: Any, level_count: int) -> list[Sizes]:
    if isinstance(levels, int | float):
        return [[UNSIZED] * round(number("anchors", levels, 1, MAX_ANCHORS))] * level_count
    if not levels or not isinstance(levels, list) or not all(type(x) is list for x in levels):
        raise InvalidInput("anchors must have a list for each level, such as [10,13, 16,30]")
    return [
        config.pairs([_number(f"a side in anchors[{i}]", x) for x in level], f"anchors[{i}]")
        for i, level in enumerate(levels)
    ]


def _strides(model: dict[str, Any], layers: Sequence[Layer]) -> list[float]:
    """Follow the stride through the layers, up to the inputs of the last."""
    if not layers:
        raise InvalidInput(f"there is no backbone or head, {GIVE_STRIDES}")
    *body, last = layers
    depth = _number("depth_multiple", model.get("depth_multiple", 1))
    depth = number("depth_multiple", depth, 0, 1000)
    scales: list[float] = []
    for layer in body:
        inputs = [config.earlier(scales, i, layer.name) for i in layer.sources] if scales else [1]
        scale, step = config.joined(inputs, layer.name), _step(layer)
        if layer.repeats > 1 and layer.module != "DownC":  # DownC repeats within itself
            step **= min(max(round(min(layer.repeats, 1000) * depth), 1), 32)
        scales.append(scale * step)

    if last.module not in DETECTORS:
        raise InvalidInput(f"{last.name} is not a detection layer that we know, {GIVE_STRIDES}")
    # The oldest layout names no inputs: its levels are the output convolutions.
    sources = last.sources or [i for i, layer in enumerate(body) if layer.module == "nn.Conv2d"]
    if last.module == "IAuxDetect":  # the lead head's inputs, then the auxiliary head's
        sources = sources[: len(sources) // 2]
    return [config.earlier(scales, i, last.name) for i in sources]


def _step(layer: Layer) -> float:
    """The factor by which one module multiplies the stride."""
    fixed = _FIXED_STEPS.get(layer.module, 1)
    if layer.module not in _STEPS:
        if layer.module in _FIXED_STEPS or _KEEPS.fullmatch(layer.module):
            return fixed
        raise InvalidInput(f"{layer.name} is not a module that we know, {GIVE_STRIDES}")
    position, default, power = _STEPS[layer.module]
    given = dict(enumerate(layer.args))
    step = given.get(position, default)
    if step in (None, "None") and layer.module.endswith("Pool2d"):
        step = given.get(0)
    if not isinstance(step, int | float):
        raise InvalidInput(f"{layer.name} has the step {reprlib.repr(step)}, {GIVE_STRIDES}")
    return fixed * float(count(f"the step of {layer.name}", step, MAX_CELLS)) ** power
