"""Protobuf's length-delimited fields, written and read in place.

A packed array of 32-bit numbers is just its bytes on the wire, as is a nested message. The
protobuf library copies such a field three times each way and holds the GIL meanwhile, which costs
a large reply most of its speed. It still parses all else, and every message of another form.
"""

from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import numpy as np

Parts: TypeAlias = list[Any]
"""A message in pieces, each bytes or a contiguous array, so that it is copied only once."""

_CHUNK = 2**21
_LENGTH_DELIMITED = 2


class NotPlain(Exception):
    """The message is malformed, or is one of the legal forms that only the library reads."""


def tag(message: Any, field: str) -> int:
    """The byte that starts a length-delimited field, whose number must be below 16."""
    number: int = message.DESCRIPTOR.fields_by_name[field].number
    assert number < 16
    return number << 3 | _LENGTH_DELIMITED


def header(tag: int, size: int) -> bytes:
    """What comes before `size` bytes of a field's value."""
    groups = [tag]
    while size > 127:
        groups.append(size & 127 | 128)
        size >>= 7
    groups.append(size)
    return bytes(groups)


def join(parts: Sequence[Any], size: int) -> bytes:
    if size > 16 * _CHUNK:
        # join lets other threads run only when every part is bytes; short copies make them so.
        flat = (np.frombuffer(part, np.uint8) for part in parts)
        parts = [x[i : i + _CHUNK].tobytes() for x in flat for i in range(0, len(x), _CHUNK)]
    return b"".join(parts)


def fields(data: memoryview, tags: Container[int], most: int) -> list[tuple[int, memoryview]]:
    """The (tag, value) pairs of a message that has at most `most` fields, all among `tags`."""
    found: list[tuple[int, memoryview]] = []
    at, end = 0, len(data)
    try:
        while at < end and data[at] in tags and len(found) < most:
            tag, byte = data[at], data[at + 1]
            size, shift, at = byte & 127, 7, at + 2
            while byte > 127 and shift < 35:
                byte = data[at]
                size, shift, at = size | (byte & 127) << shift, shift + 7, at + 1
            if byte > 127:
                raise NotPlain
            found.append((tag, data[at : (at := at + size)]))
    except IndexError:
        raise NotPlain from None
    if at != end:
        raise NotPlain
    return found


def single_fields(data: memoryview, tags: Container[int]) -> dict[int, memoryview]:
    """The values by tag of a message in which no field is split."""
    found = fields(data, tags, 16)
    if len(values := dict(found)) < len(found):
        raise NotPlain
    return values


def plain(message: Any, data: bytes | memoryview) -> memoryview:
    """`data` with each array packed in one piece and no unknown field. Raises DecodeError."""
    parsed = message.FromString(bytes(data))
    parsed.DiscardUnknownFields()
    return memoryview(parsed.SerializeToString())
