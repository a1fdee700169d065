"""Darknet's .cfg, of the original and of the YOLOv4 fork."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from assign_core.box_forms import DarknetBoxes, YoloV1Boxes
from assign_core.checks import MAX_CELLS, MAX_INDEX, count
from assign_core.collisions import Collisions
from assign_core.errors import InvalidInput
from assign_core.formats import model_config as config
from assign_core.formats.model_config import GIVE_STRIDES, File
from assign_core.head import Head, Sizes, checked_strides
from assign_core.rules import CenterCell, ShapeIoU

T = TypeVar("T")

HEADS = ("yolo", "region", "detection")
FORK_KEYS = {"iou_loss", "scale_x_y", "iou_thresh", "new_coords"}
_KEEP_GRID = {*HEADS, "shortcut", "sam", "dropout", "batchnorm", "activation", "logistic", "l2norm"}
_SHRINK = {"convolutional", "conv", "maxpool", "max", "local_avgpool", "reorg", "reorg3d"}
_GLOBAL = float("inf")  # the stride of a layer with one cell


@dataclass
class Section:
    kind: str
    line: int
    values: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"[{self.kind:.40}] on line {self.line}"

    def numbers(self, key: str, parse: Callable[[str], T]) -> list[T]:
        text = self.values.get(key, "")
        try:
            return [parse(item) for item in text.rstrip(",").split(",")]
        except ValueError:
            kind = "whole numbers" if parse is int else "numbers"
            found = f"{key}={text:.80}" if key in self.values else f"no {key}"
            raise InvalidInput(f"{self} has {found}; it needs {kind} there") from None

    def number(self, key: str, default: float) -> float:
        first, *others = self.numbers(key, float) if key in self.values else [default]
        if others:
            raise InvalidInput(
                f"{self} has {key}={self.values[key]:.80}; it needs one number, "
                "with a point as its decimal mark"
            )
        return first

    def count(self, key: str, default: int, high: int = MAX_INDEX) -> int:
        return count(f"{key} of {self}", self.number(key, default), high)


def read(path: File, strides: Any) -> Head:
    with config.opened(path) as text:
        net, *layers = _sections(text)
        heads = [layer for layer in layers if layer.kind in HEADS]
        for layer in layers:
            if layer.kind == "gaussian_yolo":
                raise InvalidInput(f"{layer} is a kind of head that is not supported")
        if not heads:
            raise InvalidInput("there is no [yolo], [region] or [detection] section")
        if len(heads) > 1 and any(head.kind != "yolo" for head in heads):
            raise InvalidInput(f"there are {len(heads)} heads, but only [yolo] may repeat")
        strides = None if strides is None else checked_strides(strides)
        if heads[0].kind == "detection":
            return _detection(net, heads[0], strides)
        return _anchored(layers, heads, strides)


def input_size(path: File) -> tuple[int, int] | None:
    """The (height, width) that the model trains at, if the file says."""
    with config.opened(path) as text:
        net = _sections(text)[0]
        given = {"height", "width"} <= net.values.keys()
        return (net.count("height", 0), net.count("width", 0)) if given else None


def _sections(text: str) -> list[Section]:
    sections: list[Section] = []
    for number, written in enumerate(text.splitlines(), 1):
        line = "".join(written.partition("#")[0].split()).lower()
        key, equals, value = line.partition("=")
        if not line or line.startswith(";"):
            continue
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(line[1:-1], number))
        elif equals and sections:
            sections[-1].values.setdefault(key, value)  # of a repeated key, the first counts
        else:
            wanted = "[section] or key=value" if sections else "[net]"
            raise InvalidInput(f"line {number} is {written.strip()!r:.80}; expected {wanted}")
    if not sections or sections[0].kind not in ("net", "network"):
        raise InvalidInput("a darknet cfg starts with [net]")
    return sections


def _detection(net: Section, head: Section, strides: Sequence[float] | None) -> Head:
    if strides is None:
        width, height = net.count("width", 0), net.count("height", 0)
        if width != height:
            raise InvalidInput(f"the grid is square but the input is not, {GIVE_STRIDES}")
        strides = [width / head.count("side", 7, MAX_CELLS)]
    form = YoloV1Boxes(sqrt=bool(head.number("sqrt", 0)))
    classes = head.count("classes", 1) if "classes" in head.values else None
    return Head(None, strides, CenterCell(), classes, "first", box_form=form)


def _anchored(
    layers: Sequence[Section], heads: Sequence[Section], strides: Sequence[float] | None
) -> Head:
    """The head of one [region] or of all [yolo] sections."""

    def shared(key: str, value: Callable[[Section], T]) -> T:
        for head in heads[1:]:
            if value(head) != value(heads[0]):
                raise InvalidInput(f"{key} differs between {heads[0]} and {head}; it must not")
        return value(heads[0])

    for head in heads:
        _refuse_unsupported(head)
    table = shared("anchors", _table)
    masks = [_mask(head, len(table)) for head in heads]
    levels = [[table[k] for k in mask] for mask in masks]
    strides = _strides(layers) if strides is None else _in_file_order(strides, layers, levels)
    if heads[0].kind == "region":  # its anchors are in cells
        table = [(w * strides[0], h * strides[0]) for w, h in table]

    order = config.finest_first(strides)
    from_fork = any(FORK_KEYS & head.values.keys() for head in heads)
    collisions: Collisions = "keep" if from_fork else "last"
    return Head.from_table(
        table,
        [masks[i] for i in order],
        [strides[i] for i in order],
        shared("iou_thresh", _rule),
        shared("classes", lambda head: head.count("classes", 20)),
        collisions,
        box_form=DarknetBoxes(
            scale_x_y=[heads[i].number("scale_x_y", 1) for i in order],
            new_coords=shared("new_coords", lambda head: bool(head.number("new_coords", 0))),
        ),
    )


def _in_file_order(
    strides: Sequence[float], layers: Sequence[Section], levels: Sequence[Sizes]
) -> Sequence[float]:
    """The user's strides, by head. Only where the layers cannot tell do the anchors' sizes."""
    opposed = config.opposed(levels, strides)
    try:
        order = config.finest_first(_strides(layers))
    except InvalidInput:
        return strides[::-1] if opposed else strides
    return [sorted(strides)[order.index(head)] for head in range(len(order))]


def _refuse_unsupported(head: Section) -> None:
    """Settings that would change the rows in ways that we cannot follow."""
    if head.kind == "region" and not head.number("bias_match", 0):
        raise InvalidInput(f"{head} lacks bias_match=1, so it matches labels to predictions")
    if head.kind == "yolo" and not head.number("truth_thresh", 1) >= 1:
        raise InvalidInput(f"{head} has truth_thresh below 1, so predictions add positives")
    if "map" in head.values:
        raise InvalidInput(f"{head} has map=, which renumbers the classes; that is not supported")
    kind = head.values.get("iou_thresh_kind", "iou")
    # Between boxes on one centre, DIoU is IoU.
    if kind not in ("iou", "diou") and _rule(head).iou_thresh is not None:
        raise InvalidInput(
            f"{head} has iou_thresh_kind={kind:.40}; only iou and diou are supported"
        )


def _rule(head: Section) -> ShapeIoU:
    return ShapeIoU(head.number("iou_thresh", 1) if head.kind == "yolo" else None)


def _table(head: Section) -> Sizes:
    table = config.pairs(head.numbers("anchors", float), f"anchors of {head}")
    if head.count("num", 1) != len(table):
        raise InvalidInput(f"{head} has {len(table)} anchors, but num={head.count('num', 1)}")
    return table


def _mask(head: Section, size: int) -> list[int]:
    if head.kind == "region" or "mask" not in head.values:
        return list(range(size))
    mask = head.numbers("mask", int)
    if not all(0 <= k < size for k in mask):
        raise InvalidInput(f"{head} has the mask {mask}, but anchors run from 0 to {size - 1}")
    return mask


def _strides(layers: Sequence[Section]) -> list[float]:
    """Follow the stride through the layers, up to the last head."""
    heads = [i for i, layer in enumerate(layers) if layer.kind in HEADS]
    scales: list[float] = []
    for layer in layers[: heads[-1] + 1]:
        scale = scales[-1] if scales else 1
        if layer.kind in ("route", "scale_channels"):
            sources = layer.numbers("layers" if layer.kind == "route" else "from", int)
            inputs = [config.earlier(scales, i, str(layer)) for i in sources]
            scale = config.joined(inputs, str(layer))
        elif layer.kind in ("avgpool", "avg"):
            scale = _GLOBAL
        elif layer.kind not in _KEEP_GRID:
            scale *= _step(layer)
        scales.append(scale)
    return [scales[i] for i in heads]


def _step(layer: Section) -> float:
    """The factor by which a layer multiplies the stride."""
    if layer.kind == "upsample":
        step = layer.number("stride", 2)
        return -step if step < 0 else 1 / layer.count("stride", 2)
    if layer.kind in ("deconvolutional", "deconv") or layer.number("reverse", 0):
        return 1 / layer.count("stride", 1)
    if layer.kind not in _SHRINK:
        raise InvalidInput(f"{layer} is not a layer that we know, {GIVE_STRIDES}")
    across, down = (layer.count(key, layer.count("stride", 1)) for key in ("stride_x", "stride_y"))
    if across != down:
        raise InvalidInput(f"{layer} has different stride_x and stride_y, {GIVE_STRIDES}")
    return 1 if layer.number("maxpool_depth", 0) else across
