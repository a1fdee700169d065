"""Heads and layouts to and from their messages."""

import dataclasses
from collections.abc import Sequence
from itertools import chain
from typing import Any

from assign_core import ATSS, FCOS, CenterCell, Head, InvalidInput, MaxIoU, ShapeIoU, SizeRatio
from assign_core.collisions import POLICIES
from assign_core.layout import Layout, layout_for
from assign_proto import assign_pb2 as pb

# By their field in Head.rule. A rule's message has the same fields as its class.
RULES: dict[str, type] = {
    "size_ratio": SizeRatio,
    "shape_iou": ShapeIoU,
    "center_cell": CenterCell,
    "max_iou": MaxIoU,
    "atss": ATSS,
    "fcos": FCOS,
}
# By their field in Head: what each number of its enum stands for.
CHOICES: dict[str, Sequence[str | None]] = {
    "collisions": ("keep", *POLICIES),
    "anchors_at": ("corner", "corner", "centre"),
    "spacing": (None, "stride", "image"),
}


def head_to_message(head: Head) -> pb.Head:
    message = pb.Head(
        anchor_table=chain(*head.table or ()),
        num_classes=head.num_classes,
        collisions=f"COLLISIONS_{head.collisions.upper()}",
        rescue=head.rescue,
        anchors_at=pb.ANCHORS_AT_CENTRE if head.anchors_at == "centre" else None,
        spacing=head.spacing and f"SPACING_{head.spacing.upper()}",
    )
    for i, stride in enumerate(head.strides):
        level = message.levels.add(stride=stride)
        if head.masks:
            level.mask.extend(head.masks[i])
        elif head.anchors:
            level.anchors.extend(chain(*head.anchors[i]))
    rule = getattr(message, next(name for name in RULES if RULES[name] is type(head.rule)))
    rule.CopyFrom(type(rule)(**dataclasses.asdict(head.rule)))
    return message


def head_from_message(message: pb.Head) -> Head:
    name = message.WhichOneof("rule") or "size_ratio"
    fields: dict[str, Any] = {
        "strides": [level.stride for level in message.levels],
        "rule": RULES[name](**{f.name: value for f, value in getattr(message, name).ListFields()}),
        "num_classes": message.num_classes if message.HasField("num_classes") else None,
        "rescue": message.rescue,
    }
    for field, choices in CHOICES.items():
        if not 0 <= (number := getattr(message, field)) < len(choices):
            raise InvalidInput(f"{field} is {number}, which this version does not know")
        fields[field] = choices[number]
    anchors = [_pairs(level.anchors) for level in message.levels]
    masks = [list(level.mask) for level in message.levels]
    if not (message.anchor_table or any(masks)):
        return Head(anchors if any(anchors) else None, **fields)
    if any(anchors):
        raise InvalidInput("a head has either anchors on its levels, or anchor_table and masks")
    return Head.from_table(_pairs(message.anchor_table), masks, **fields)


def layout_to_message(layout: Layout) -> pb.Layout:
    *shapes, size = (pb.Size(height=h, width=w) for h, w in (*layout.shapes, layout.image_size))
    head = head_to_message(layout.head)
    return pb.Layout(head=head, shapes=shapes, image_size=size, batch_size=layout.batch_size)


def layout_from_message(message: pb.Layout) -> Layout:
    if message.WhichOneof("model") is None:
        raise InvalidInput("the request's layout must have a preset or a head")
    size = message.image_size
    return layout_for(
        head_from_message(message.head)
        if message.HasField("head")
        else Head.preset(message.preset),
        [(shape.height, shape.width) for shape in message.shapes],
        (size.height, size.width) if message.HasField("image_size") else None,
        message.batch_size if message.HasField("batch_size") else None,
    )


def _pairs(values: Sequence[float]) -> list[Sequence[float]]:
    return [values[i : i + 2] for i in range(0, len(values), 2)]
