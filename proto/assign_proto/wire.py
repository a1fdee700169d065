"""Protobuf messages whose arrays are read and written whole, never an element at a time.

A packed field of 32-bit numbers, and a nested message, are both a `bytes` field on the wire.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from assign_core.arrays import Array
from assign_proto import assign_pb2 as pb

Parts: TypeAlias = list[Any]
"""A message in pieces, each bytes or a contiguous array, so that it is copied only once."""

_Field = descriptor_pb2.FieldDescriptorProto
_ARRAYS = (_Field.TYPE_FLOAT, _Field.TYPE_SFIXED32)
_OPAQUE = (".labelassign.v1.Layout", ".labelassign.v1.AssignRequest")
_CHUNK = 2**21


def _view_pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    for field in (field for message in file.message_type for field in message.field):
        if field.type in _ARRAYS and field.label == _Field.LABEL_REPEATED:
            field.type, field.label = _Field.TYPE_BYTES, _Field.LABEL_OPTIONAL
        elif field.type_name in _OPAQUE:
            field.type = _Field.TYPE_BYTES
            field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _view_pool()


def view(message: Any) -> Any:
    """A message class like `message`, with its arrays, layout and batches as bytes.

    It sees only the last piece of an array that is split, and nothing of one that is unpacked.
    """
    return message_factory.GetMessageClass(
        _POOL.FindMessageTypeByName(message.DESCRIPTOR.full_name)
    )


def repacked(message: Any, data: bytes) -> bytes:
    """`data` with each array packed in one piece, which is the form that a view can read."""
    parsed = message.FromString(data)
    parsed.DiscardUnknownFields()
    return parsed.SerializeToString()  # type: ignore[no-any-return]


def tag(message: Any, field: str) -> bytes:
    """What a length-delimited field starts with."""
    return _varint(message.DESCRIPTOR.fields_by_name[field].number << 3 | 2)


def header(tag: bytes, size: int) -> bytes:
    """What comes before `size` bytes of a field's value."""
    return tag + _varint(size)


def _varint(value: int) -> bytes:
    groups = []
    while value > 127:
        groups.append(value & 127 | 128)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def join(parts: Sequence[Array], size: int) -> bytes:
    if size > _CHUNK:
        # join lets other threads run only when every part is bytes; short copies make them so.
        flat = (np.frombuffer(part, np.uint8) for part in parts)
        parts = [x[i : i + _CHUNK].tobytes() for x in flat for i in range(0, len(x), _CHUNK)]
    return b"".join(parts)
