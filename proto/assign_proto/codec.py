"""Batches and results to and from the bytes of labelassign.v1 messages."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from assign_core import Assignment, InvalidInput
from assign_core.arrays import Array
from assign_core.layout import CACHED_LAYOUTS, Layout
from assign_core.result import INDEX_COLUMNS, Counts, cut
from assign_proto import assign_pb2 as pb
from assign_proto import wire
from assign_proto.heads import layout_from_message, layout_to_message

SERVICE = pb.DESCRIPTOR.services_by_name["AssignService"].full_name
MAX_BATCHES = 256  # in a stream's message
MAX_LAYOUT_BYTES = 2**14  # the largest valid layout takes a third of this
INT32, FLOAT32 = np.dtype("<i4"), np.dtype("<f4")

_ARRAYS = (*INDEX_COLUMNS, "tbox", "anch", "unmatched", "ignored")
_ARRAY_TAGS = [
    (pb.ReplyField.Value(f"REPLY_FIELD_{name.upper()}"), wire.tag(pb.AssignResponse, name))
    for name in _ARRAYS
]
_OMITTABLE = frozenset(field for field, _ in _ARRAY_TAGS)
_TARGETS = wire.tag(pb.AssignRequest, "targets")
_BATCHES = wire.tag(pb.AssignStreamRequest, "batches")
_RESULTS = wire.tag(pb.AssignStreamResponse, "results")
_ASSIGNMENT = wire.tag(pb.BatchResult, "assignment")
_Request, _Response = wire.view(pb.AssignRequest), wire.view(pb.AssignResponse)
_StreamRequest = wire.view(pb.AssignStreamRequest)
_StreamResponse = wire.view(pb.AssignStreamResponse)
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Batch(NamedTuple):
    targets: Array  # (N, 6) float32, C-contiguous
    layout: Layout
    omit: frozenset[int] = frozenset()  # of ReplyField


class Failure(NamedTuple):
    code: grpc.StatusCode
    message: str


Outcome: TypeAlias = Assignment | Failure


def encode_request(batch: Batch) -> bytes:
    """An AssignRequest."""
    targets = batch.targets.astype(FLOAT32, copy=False)
    start = _request_start(batch.layout, batch.omit)
    return b"".join((start, wire.header(_TARGETS, targets.nbytes), targets))


@lru_cache(CACHED_LAYOUTS)
def _request_start(layout: Layout, omit: Any) -> bytes:
    return pb.AssignRequest(layout=layout_to_message(layout), omit=omit).SerializeToString()


def decode_request(data: bytes) -> Batch:
    try:
        request = _Request.FromString(wire.repacked(pb.AssignRequest, data))
    except DecodeError:
        raise InvalidInput("the bytes are not a labelassign.v1.AssignRequest") from None
    values = np.frombuffer(request.targets, FLOAT32)
    if len(values) % 6:
        raise InvalidInput(f"targets has {len(values):,} values; a label has six")
    omit = frozenset(request.omit)
    if not omit <= _OMITTABLE:
        raise InvalidInput(f"omit holds {min(omit - _OMITTABLE)}, which is no field of the reply")
    return Batch(values.reshape(-1, 6), _decode_layout(request.layout), omit)


@lru_cache(CACHED_LAYOUTS)
def _decode_layout(data: bytes) -> Layout:
    if len(data) > MAX_LAYOUT_BYTES:
        raise InvalidInput("the layout is past the limit of 8 levels and 64 anchors a level")
    return layout_from_message(pb.Layout.FromString(data))


def encode_stream_request(batches: Sequence[Batch]) -> bytes:
    """An AssignStreamRequest."""
    parts: wire.Parts = []
    for request in map(encode_request, batches):
        parts += wire.header(_BATCHES, len(request)), request
    return b"".join(parts)


def split_stream_request(data: bytes) -> Sequence[bytes]:
    """Each batch's AssignRequest, unparsed, so that a malformed one fails alone."""
    try:
        batches: Sequence[bytes] = _StreamRequest.FromString(data).batches
    except DecodeError:
        raise InvalidInput("the bytes are not a labelassign.v1.AssignStreamRequest") from None
    if len(batches) > MAX_BATCHES:
        raise InvalidInput(
            f"{len(batches):,} batches are past the limit of {MAX_BATCHES} a message"
        )
    return batches


class Reply(NamedTuple):
    """An AssignResponse that is not yet joined."""

    parts: wire.Parts
    size: int

    def to_bytes(self) -> bytes:
        return wire.join(self.parts, self.size)


def encode_response(result: Assignment, omit: frozenset[int] = frozenset()) -> Reply:
    counts = result.counts
    m = sum(counts.positives)
    indices, tbox, anch, unmatched, _, ignored = cut(result.buffer, m, *counts[2:])
    narrow = indices.astype(INT32)
    arrays = [narrow[i * m : i * m + m] for i in range(len(INDEX_COLUMNS))]
    arrays += tbox, anch, unmatched.astype(INT32), ignored.astype(INT32)
    parts: wire.Parts = [
        pb.AssignResponse(
            positive_counts=counts.positives,
            unmatched_count=counts.unmatched,
            ignored_counts=counts.ignored,
        ).SerializeToString()
    ]
    size = len(parts[0])
    for (field, tag), array in zip(_ARRAY_TAGS, arrays, strict=True):
        if (length := array.nbytes) and field not in omit:
            header = wire.header(tag, length)
            parts += header, array
            size += len(header) + length
    return Reply(parts, size)


def encode_stream_response(answers: Sequence[Reply | Failure]) -> bytes:
    """An AssignStreamResponse."""
    parts: wire.Parts = []
    size = 0
    for answer in answers:
        if isinstance(answer, Failure):
            error = pb.BatchError(code=answer.code.value[0], message=answer.message)
            parts.append(pb.AssignStreamResponse(results=[{"error": error}]).SerializeToString())
        else:
            inner = wire.header(_ASSIGNMENT, answer.size)
            parts += wire.header(_RESULTS, len(inner) + answer.size), inner, *answer.parts
            size += answer.size
    return wire.join(parts, size)


def decode_response(data: bytes, batch: Batch) -> Assignment:
    """An AssignResponse that omits nothing. Raises DecodeError if it does not add up."""
    try:
        return _assignment(_Response.FromString(data), batch)
    except DecodeError:
        return _assignment(_Response.FromString(wire.repacked(pb.AssignResponse, data)), batch)


def decode_stream_response(data: bytes, batches: Sequence[Batch]) -> list[Outcome]:
    """An AssignStreamResponse that omits nothing. Raises DecodeError if it does not add up."""
    try:
        return _outcomes(data, batches)
    except DecodeError:
        return _outcomes(wire.repacked(pb.AssignStreamResponse, data), batches)


def status_code(number: int) -> grpc.StatusCode:
    return _CODES.get(number, grpc.StatusCode.UNKNOWN)


def _outcomes(data: bytes, batches: Sequence[Batch]) -> list[Outcome]:
    results = _StreamResponse.FromString(data).results
    if len(results) != len(batches):
        raise DecodeError(f"{len(results)} results for {len(batches)} batches")
    return [
        Failure(status_code(result.error.code), result.error.message)
        if result.HasField("error")
        else _assignment(result.assignment, batch)
        for result, batch in zip(results, batches, strict=True)
    ]


def _assignment(response: Any, batch: Batch) -> Assignment:
    positives, ignored = response.positive_counts[:], response.ignored_counts[:]
    m, lost, labels = sum(positives), response.unmatched_count, len(batch.targets)
    arrays = [getattr(response, name) for name in _ARRAYS]
    sizes = [4 * m] * 6 + [16 * m, 8 * m, 4 * lost, 16 * sum(ignored)]
    levels = len(batch.layout.shapes)
    if list(map(len, arrays)) != sizes or not len(positives) == len(ignored) == levels:
        raise DecodeError("the reply's arrays do not match its counts")

    result = Assignment(batch.layout, Counts(positives, ignored, lost, labels))
    indices, tbox, anch, unmatched, images, slots = cut(result.buffer, m, lost, labels)
    indices[:] = np.frombuffer(b"".join(arrays[:6]), INT32)
    tbox.data.cast("B")[:], anch.data.cast("B")[:] = arrays[6:8]
    unmatched[:], slots[:] = np.frombuffer(arrays[8], INT32), np.frombuffer(arrays[9], INT32)
    images[:] = batch.targets[:, 0]
    return result
