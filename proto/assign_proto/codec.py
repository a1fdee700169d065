"""Batches and results to and from the bytes of labelassign.v1 messages."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from assign_core import Assignment, InvalidInput
from assign_core.arrays import Array
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.result import INDEX_COLUMNS, Counts, Rows, cut
from assign_proto import assign_pb2 as pb
from assign_proto import wire
from assign_proto.heads import layout_from_message, layout_to_message
from assign_proto.wire import Reader, header

SERVICE = pb.DESCRIPTOR.services_by_name["AssignService"].full_name
MAX_BATCHES = 256  # in a stream's message
MAX_LAYOUT_BYTES = 2**14  # the largest valid layout takes a third of this
OWN_COLUMNS = frozenset(["b", "tcls"])  # quicker to look up in the targets than to be sent
INT32, FLOAT32 = np.dtype("<i4"), np.dtype("<f4")

_REQUEST, _STREAM_REQUEST = Reader(pb.AssignRequest), Reader(pb.AssignStreamRequest)
_RESPONSE, _STREAM_RESPONSE = Reader(pb.AssignResponse), Reader(pb.AssignStreamResponse)
_RESULT = Reader(pb.BatchResult)
_TAG = _REQUEST.tags | _STREAM_REQUEST.tags | _RESPONSE.tags | _STREAM_RESPONSE.tags | _RESULT.tags
_SENT = [name for name in INDEX_COLUMNS if name not in OWN_COLUMNS]
_SENT_ROWS = list(map(INDEX_COLUMNS.index, _SENT))
_READ = [_TAG[name] for name in (*_SENT, "tbox", "anch", "unmatched", "ignored")]
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Batch(NamedTuple):
    targets: Array  # (N, 6) float32, C-contiguous
    layout: Layout
    omit: frozenset[str] = OWN_COLUMNS  # names of the reply's arrays


class Failure(NamedTuple):
    code: grpc.StatusCode
    message: str


class Reply(NamedTuple):
    """An AssignResponse that is not yet joined."""

    parts: wire.Parts
    size: int
    counts: Counts

    def to_bytes(self) -> bytes:
        return wire.join(self.parts, self.size)


Outcome: TypeAlias = Assignment | Failure


def status_code(number: int) -> grpc.StatusCode:
    return _CODES.get(number, grpc.StatusCode.UNKNOWN)


def encode_request(batch: Batch) -> bytes:
    """An AssignRequest."""
    start = _encode_settings(batch.layout, batch.omit)
    return b"".join((start, header(_TAG["targets"], batch.targets.nbytes), batch.targets))


@lru_cache(CACHED_LAYOUTS)
def _encode_settings(layout: Layout, omit: frozenset[str]) -> bytes:
    fields = [f"REPLY_FIELD_{name.upper()}" for name in omit]
    return pb.AssignRequest(layout=layout_to_message(layout), omit=fields).SerializeToString()


def decode_request(data: memoryview) -> Batch:
    try:
        get = _REQUEST.values(data).get
        layout, omit = _decode_settings(
            bytes(get(_TAG["layout"], b"")), bytes(get(_TAG["omit"], b""))
        )
    except DecodeError:
        raise InvalidInput("the bytes are not a labelassign.v1.AssignRequest") from None
    targets = bytes(get(_TAG["targets"], b""))  # the copy is aligned
    if len(targets) % 24:
        raise InvalidInput(f"targets has {len(targets) / 4:,.12g} values; a label has six")
    return Batch(np.ndarray((len(targets) // 24, 6), FLOAT32, targets), layout, omit)


@lru_cache(CACHED_LAYOUTS)
def _decode_settings(layout: bytes, omit: bytes) -> tuple[Layout, frozenset[str]]:
    if len(layout) + len(omit) > MAX_LAYOUT_BYTES:
        raise InvalidInput("the layout is past the limit of 8 levels and 64 anchors a level")
    numbers = set(pb.AssignRequest.FromString(header(_TAG["omit"], len(omit)) + omit).omit)
    if unknown := numbers - set(pb.ReplyField.values()[1:]):
        raise InvalidInput(f"omit holds {min(unknown)}, which is no field of the reply")
    names = (pb.ReplyField.Name(number).removeprefix("REPLY_FIELD_").lower() for number in numbers)
    message = pb.Layout.FromString(layout)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() < size:  # ignoring a rule or an option would give wrong rows
        raise InvalidInput("the layout has fields from a newer version; upgrade the server")
    return layout_from_message(message), frozenset(names)


def encode_stream_request(batches: Sequence[Batch]) -> bytes:
    """An AssignStreamRequest."""
    parts: wire.Parts = []
    for request in map(encode_request, batches):
        parts += header(_TAG["batches"], len(request)), request
    return b"".join(parts)


def split_stream_request(data: bytes) -> list[memoryview]:
    """Each batch's AssignRequest, unparsed, so that a malformed one fails alone."""
    try:
        batches = _STREAM_REQUEST.items(memoryview(data), MAX_BATCHES + 1)
    except DecodeError:
        raise InvalidInput("the bytes are not a labelassign.v1.AssignStreamRequest") from None
    if len(batches) > MAX_BATCHES:
        raise InvalidInput(f"the message is past the limit of {MAX_BATCHES} batches")
    return batches


def encode_response(result: Assignment | Rows, omit: frozenset[str]) -> Reply:
    counts = result.counts
    indices, tbox, anch, unmatched, _, ignored = result.regions
    arrays = {"positive_counts": np.array(counts.positives, INT32), "tbox": tbox, "anch": anch}
    for i, name in enumerate(INDEX_COLUMNS):
        if name not in omit:
            arrays[name] = indices[i].astype(INT32)
    if len(unmatched):
        arrays["unmatched"] = unmatched.astype(INT32)
    if ignored.size:
        arrays["ignored_counts"] = np.array(counts.ignored, INT32)
        arrays["ignored"] = ignored.astype(INT32)
    parts: wire.Parts = []
    size = 0
    for name, array in arrays.items():
        if name not in omit:
            parts += (start := header(_TAG[name], length := array.nbytes)), array
            size += len(start) + length
    return Reply(parts, size, counts)


def encode_stream_response(answers: Sequence[Reply | Failure]) -> bytes:
    """An AssignStreamResponse."""
    parts: wire.Parts = []
    size = 0
    for answer in answers:
        if isinstance(answer, Failure):
            error = pb.BatchError(code=answer.code.value[0], message=answer.message)
            parts.append(pb.AssignStreamResponse(results=[{"error": error}]).SerializeToString())
        else:
            inner = header(_TAG["assignment"], answer.size)
            parts += header(_TAG["results"], len(inner) + answer.size), inner, *answer.parts
            size += answer.size
    return wire.join(parts, size)


def decode_stream_response(data: bytes, batches: Sequence[Batch]) -> list[Outcome]:
    """An AssignStreamResponse, as `decode_response` reads its parts."""
    results = _STREAM_RESPONSE.items(memoryview(data), len(batches) + 1)
    if len(results) != len(batches):
        raise DecodeError(f"{len(results)} results for {len(batches)} batches")
    outcomes: list[Outcome] = []
    for result, batch in zip(results, batches, strict=True):
        if (assignment := _RESULT.values(result).get(_TAG["assignment"])) is not None:
            outcomes.append(decode_response(assignment, batch))
        else:
            error = pb.BatchResult.FromString(bytes(result)).error
            outcomes.append(Failure(status_code(error.code), error.message))
    return outcomes


def decode_response(data: bytes | memoryview, batch: Batch) -> Assignment:
    """An AssignResponse that omits at most OWN_COLUMNS. Raises DecodeError if it is malformed."""
    get = _RESPONSE.values(memoryview(data)).get
    levels, labels = len(batch.layout.shapes), len(batch.targets)
    try:
        positives = list(struct.unpack(f"<{levels}I", get(_TAG["positive_counts"], b"")))
        ignored = list(struct.unpack(f"<{levels}I", get(_TAG["ignored_counts"], bytes(4 * levels))))
    except struct.error:
        raise DecodeError("the reply does not have a count for each level") from None
    *columns, boxes, sizes, lost, slots = arrays = [get(tag, b"") for tag in _READ]
    m, lost_count = sum(positives), len(lost) // 4
    if list(map(len, arrays)) != [4 * m] * 4 + [16 * m, 8 * m, 4 * lost_count, 16 * sum(ignored)]:
        raise DecodeError("the reply's arrays do not match its counts")

    result = Assignment(batch.layout, Counts(positives, ignored, lost_count, labels))
    indices, tbox, anch, unmatched, images, rest = cut(result.buffer, m, lost_count, labels)
    rows = indices.reshape(6, m)
    for row, column in zip(_SENT_ROWS, columns, strict=True):
        rows[row] = np.frombuffer(column, INT32)
    tbox.data.cast("B")[:], anch.data.cast("B")[:] = boxes, sizes
    images[:] = batch.targets[:, 0]
    images.take(src := rows[5], out=rows[0], mode="clip")  # the default mode buffers `out`
    batch.targets[:, 1].astype(np.int64).take(src, out=rows[4], mode="clip")
    if lost:
        unmatched[:] = np.frombuffer(lost, INT32)
    if slots:
        rest[:] = np.frombuffer(slots, INT32)
    return result
