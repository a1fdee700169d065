"""Protobuf's length-delimited fields, written and read in place.

A packed array of 32-bit numbers is just its bytes on the wire, as is a nested message. The
protobuf library copies such a field three times each way and holds the GIL meanwhile, which costs
a large reply most of its speed. It still parses all else, and every message of another form.
"""

import io
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Parts: TypeAlias = list[Any]
"""A message in pieces, each bytes or a contiguous array, so that it is copied only once."""

_LONG_JOIN = 2**25
_LENGTH_DELIMITED = 2


def header(tag: int, size: int) -> bytes:
    """What comes before `size` bytes of a field's value."""
    groups = [tag]
    while size > 127:
        groups.append(size & 127 | 128)
        size >>= 7
    groups.append(size)
    return bytes(groups)


def join(parts: Sequence[Any], about: int) -> bytes:
    """`about`: roughly how many bytes the parts have."""
    if about < _LONG_JOIN:
        return b"".join(parts)
    # That would hold the GIL throughout. NumPy does not, and BytesIO hands over its bytes uncopied.
    flat = [np.frombuffer(part, np.uint8) for part in parts]
    joined = io.BytesIO(bytes(sum(map(len, flat))))
    np.concatenate(flat, out=np.frombuffer(joined.getbuffer(), np.uint8))
    return joined.getvalue()


class Reader:
    """Finds the arrays and nested messages of one type of message. Raises DecodeError."""

    def __init__(self, message: Any) -> None:
        self._message = message
        # A tag is one byte, as long as the field's number is below 16.
        self.tags = {f.name: f.number << 3 | _LENGTH_DELIMITED for f in message.DESCRIPTOR.fields}
        self._known = frozenset(self.tags.values())
        assert max(self._known) < 128

    def values(self, data: memoryview) -> dict[int, memoryview]:
        """Each field's value, by tag."""
        found, whole = self._scan(data, len(self._known))
        if whole and len(values := dict(found)) == len(found):
            return values
        return dict(self._scan(self._repacked(data), len(self._known))[0])

    def items(self, data: memoryview, most: int) -> list[memoryview]:
        """The first `most` items of a message that has a single, repeated field."""
        found, whole = self._scan(data, most)
        if not whole and len(found) < most:
            found, _ = self._scan(self._repacked(data), most)
        return [value for _, value in found]

    def _repacked(self, data: memoryview) -> memoryview:
        """The library joins split and unpacked arrays, and moves unknown fields to the end."""
        return memoryview(self._message.FromString(bytes(data)).SerializeToString())

    def _scan(self, data: memoryview, most: int) -> tuple[list[tuple[int, memoryview]], bool]:
        """The leading known fields, and whether they are the whole message."""
        found: list[tuple[int, memoryview]] = []
        at, end, known = 0, len(data), self._known
        while at < end and (tag := data[at]) in known and len(found) < most:
            size, shift, byte = 0, 0, 128
            while byte > 127:
                if (at := at + 1) == end or shift > 28:
                    return found, False
                byte = data[at]
                size, shift = size | (byte & 127) << shift, shift + 7
            if (at := at + 1 + size) > end:
                return found, False
            found.append((tag, data[at - size : at]))
        return found, at == end
