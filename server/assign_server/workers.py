"""Where a message's batches are computed: on the event loop, in a thread, or on a torch device."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from grpc import StatusCode

from assign_core import Assignment, InvalidInput, Limits
from assign_core.checks import ROW_BYTES
from assign_core.result import Rows
from assign_proto import codec
from assign_proto.codec import Batch, Failure, Reply
from assign_server.admission import LARGE_BYTES, Admission, Ticket, Unavailable
from assign_server.kernel import pairs, run_kernel
from assign_server.logs import log

if TYPE_CHECKING:
    from assign_server.batching import DeviceWorker

T = TypeVar("T")
Answer: TypeAlias = Reply | Failure
Stage: TypeAlias = Batch | Failure | tuple[Batch, Assignment | Rows]
"""A batch that is still to do, has failed, or was assigned on a device."""

# Below these sizes, about a millisecond of work, the trip to a thread would cost too much.
INLINE_BYTES, INLINE_PAIRS = 2**17, 50_000
LIGHT_PAIRS = 20_000_000  # some tens of milliseconds


def failure(error: Exception) -> Failure:
    """The one place where errors become status codes."""
    if isinstance(error, InvalidInput):
        return Failure(StatusCode.INVALID_ARGUMENT, str(error)[:1000])  # gRPC caps it at 8 kB
    if isinstance(error, Unavailable | MemoryError):
        return Failure(StatusCode.UNAVAILABLE, str(error) or "out of memory")
    log.error("a batch failed", exc_info=error)
    return Failure(StatusCode.INTERNAL, "internal error; the server's log has it")


class _Lane:
    """Threads for one class of work, so that it never queues behind another."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "assign")
        self.turn = asyncio.Semaphore(threads)

    def run(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


class Workers:
    def __init__(
        self, limits: Limits, admission: Admission, devices: Sequence["DeviceWorker"]
    ) -> None:
        self._limits, self._admission, self._devices = limits, admission, devices
        self._light, self._heavy = _Lane(1), _Lane(2)

    async def answer(
        self, requests: Sequence[memoryview], ticket: Ticket, finish: Callable[[list[Answer]], T]
    ) -> T:
        """`finish` of the answers to serialized AssignRequests, called where they were made."""
        small = ticket.size <= INLINE_BYTES
        if small:
            stages = self._decode(requests)
        else:
            stages = await self._heavy.run(lambda: self._decode(requests))
        work = sum([pairs(stage) for stage in stages if isinstance(stage, Batch)])
        if self._devices:
            stages = await self._on_devices(stages, ticket)
        if work <= INLINE_PAIRS:
            return finish(self._replies(stages))
        lane = self._light if small and work <= LIGHT_PAIRS else self._heavy
        # Waiting here, not in the executor's queue, lets the replies made meanwhile be counted.
        async with lane.turn:
            if lane is self._heavy and any(isinstance(stage, Batch) for stage in stages):
                self._admission.check(large=True, own=ticket)
            return await lane.run(lambda: finish(self._replies(stages)))

    def _decode(self, requests: Sequence[memoryview]) -> list[Stage]:
        stages: list[Stage] = []
        for request in requests:
            try:
                batch = codec.decode_request(request)
                self._limits.check_labels(len(batch.targets))
                stages.append(batch)
            except Exception as error:
                stages.append(failure(error))
        return stages

    async def _on_devices(self, stages: list[Stage], ticket: Ticket) -> list[Stage]:
        async def assigned(stage: Stage) -> Stage:
            if not isinstance(stage, Batch):
                return stage
            able = [device for device in self._devices if device.takes(stage)]
            if not able:
                return stage
            try:
                # Results come back in their own time, so reserve the most that this can be.
                most = ROW_BYTES * min(5 * int(pairs(stage)), self._limits.max_rows)
                own = ticket if stage is stages[0] else None
                self._admission.check(large=ticket.size + most >= LARGE_BYTES, own=own)
                ticket.resize(ticket.size + most)
                device = min(able, key=lambda device: device.load)
                return stage, await asyncio.wrap_future(device.submit(stage))
            except Exception as error:
                return failure(error)

        return await asyncio.gather(*map(assigned, stages))

    def _replies(self, stages: list[Stage]) -> list[Answer]:
        answers: list[Answer] = []
        size = 0
        for stage in stages:
            if isinstance(stage, Failure):
                answers.append(stage)
                continue
            try:
                if size >= self._limits.max_reply_bytes:
                    raise Unavailable("this message's reply is full; send the batch again")
                result: Assignment | Rows
                if isinstance(stage, Batch):
                    batch, result = stage, run_kernel(stage, self._limits)
                else:
                    batch, result = stage
                answers.append(reply := codec.encode_response(result, batch.omit))
                size += reply.size
            except Exception as error:
                answers.append(failure(error))
        return answers
