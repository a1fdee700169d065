"""The handlers of AssignService. They take and give bytes; the codec does the rest."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import grpc
from grpc import StatusCode

from assign_core import InvalidInput
from assign_core.presets import PRESETS
from assign_core.result import Counts
from assign_proto import assign_pb2 as pb
from assign_proto import codec
from assign_proto.codec import Failure
from assign_proto.heads import head_to_message
from assign_server import metrics
from assign_server.admission import LARGE_BYTES, Admission, Ticket, Unavailable, overloaded
from assign_server.workers import Answer, Workers, failure

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Response: TypeAlias = tuple[bytes, list[Counts | Failure]]
"""A reply, and what became of each batch in it."""


class Service:
    def __init__(self, workers: Workers, admission: Admission, max_streams: int) -> None:
        self._workers, self._admission, self._max_streams = workers, admission, max_streams
        self._streams = 0
        self._idle: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Assign": grpc.unary_unary_rpc_method_handler(self._assign),
            "AssignStream": grpc.stream_stream_rpc_method_handler(self._assign_stream),
            "ListPresets": grpc.unary_unary_rpc_method_handler(self._list_presets),
        }
        return grpc.method_handlers_generic_handler(codec.SERVICE, methods)

    async def drain(self) -> None:
        """Refuse new work, end the streams that wait for some, and finish the rest."""
        self._admission.draining = True
        for task in self._idle:
            task.cancel()
        await self._admission.drained()

    async def _assign(self, request: bytes, context: Context) -> bytes:
        if len(request) >= LARGE_BYTES:  # the caller's last reply may still be on the books
            await asyncio.sleep(0.002)
        try:
            ticket = self._admission.admit(len(request))
        except Unavailable as error:
            await abort(context, "Assign", failure(error))
        _task().add_done_callback(ticket.release)  # the task goes on to send the reply
        reply, (outcome,) = await self._answer("Assign", [memoryview(request)], ticket)
        if isinstance(outcome, Failure):
            await context.abort(*outcome)
        return reply

    async def _assign_stream(self, _: object, context: Context) -> None:
        if self._streams >= self._max_streams:
            await abort(context, "AssignStream", failure(overloaded("max_streams")))
        self._streams += 1
        metrics.STREAMS.set(self._streams)
        try:
            while await self._next_message(context):
                pass
        except (InvalidInput, Unavailable) as error:
            await abort(context, "AssignStream", failure(error))
        finally:
            self._streams -= 1
            metrics.STREAMS.set(self._streams)

    async def _next_message(self, context: Context) -> bool:
        """Answer one message of a stream. False once the client has sent its last."""
        message = await self._read(context)
        if not isinstance(message, bytes):
            return False
        requests = codec.split_stream_request(message)
        try:
            ticket = self._admission.admit(len(message))
        except Unavailable as error:
            refusals = [failure(error)] * len(requests)
            del message, requests  # unaccounted, and the reader may stall
            metrics.count_request("AssignStream", StatusCode.UNAVAILABLE, len(refusals))
            reply = codec.encode_stream_response(refusals)
            await context.write(reply)
            return True
        try:
            reply, _ = await self._answer("AssignStream", requests, ticket)
            await context.write(reply)
        finally:
            ticket.release()
        return True

    async def _read(self, context: Context) -> object:
        task = _task()
        self._idle.add(task)
        try:
            if not self._admission.draining:
                return await context.read()
        except asyncio.CancelledError:
            if not self._admission.draining:
                raise
        finally:
            self._idle.discard(task)
        await context.abort(StatusCode.UNAVAILABLE, "the server is shutting down; retry")

    async def _answer(
        self, method: str, requests: Sequence[memoryview], ticket: Ticket
    ) -> Response:
        start, size = time.perf_counter(), ticket.size
        respond = _stream_response if method == "AssignStream" else _unary_response
        try:
            reply, outcomes = await self._workers.answer(requests, ticket, respond)
            if len(reply) >= LARGE_BYTES:  # a small request can have a large reply
                self._admission.check(large=True, own=ticket)
        except (Unavailable, MemoryError) as error:
            reply, outcomes = respond([failure(error)] * len(requests))
        except asyncio.CancelledError:
            metrics.count_request(method, StatusCode.CANCELLED, len(requests))
            raise
        ticket.resize(size + len(reply))
        # This runs as soon as the reply is on its way, so the client does not wait for it.
        self._loop.call_soon(metrics.count_message, method, outcomes, time.perf_counter() - start)
        return reply, outcomes

    async def _list_presets(self, _: bytes, __: Context) -> bytes:
        metrics.count_request("ListPresets", StatusCode.OK)
        presets = [pb.Preset(name=name, head=head_to_message(h)) for name, h in PRESETS.items()]
        return pb.ListPresetsResponse(presets=presets).SerializeToString()


def _stream_response(answers: list[Answer]) -> Response:
    return codec.encode_stream_response(answers), [_outcome(answer) for answer in answers]


def _unary_response(answers: list[Answer]) -> Response:
    (answer,) = answers
    return b"" if isinstance(answer, Failure) else answer.to_bytes(), [_outcome(answer)]


def _outcome(answer: Answer) -> Counts | Failure:
    return answer if isinstance(answer, Failure) else answer.counts


async def abort(context: Context, method: str, why: Failure) -> NoReturn:
    metrics.count_request(method, why.code)
    await context.abort(*why)


def _task() -> "asyncio.Task[Any]":
    task = asyncio.current_task()
    assert task is not None
    return task
