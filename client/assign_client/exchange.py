"""Getting one message of batches answered, whatever happens to the servers meanwhile."""

import logging
import math
import threading
import time
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode

from assign_client.errors import ServiceError, ServiceUnavailable
from assign_client.pool import Pool
from assign_client.retries import Retries
from assign_client.stream import Stream
from assign_core import Assignment, InvalidInput, assign
from assign_proto import codec
from assign_proto.codec import Batch, Failure

log = logging.getLogger("labelassign")

PROBE_S = 1.0
# Any other end of a stream may be the network's or a proxy's doing, and is retried.
FINAL = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNIMPLEMENTED,
)


class Exchange:
    """`finish` sends the batches if `start` has not, waits, and resends what goes unanswered."""

    def __init__(self, pool: Pool, batches: Sequence[Batch]) -> None:
        self._pool, self._batches = pool, batches
        self.labels = sum([len(batch.targets) for batch in batches])
        self._stream: Stream | None = None
        self._cancelled = False

    def start(self) -> None:
        if not self._pool.down:
            self._send(self._batches)

    def finish(self) -> list[Assignment | Exception]:
        """Each batch's result, or its own error."""
        try:
            if not self._pool.down:
                return self.from_server()
        except ServiceUnavailable as error:
            if not self._pool.options.fallback:
                raise
            _report_outage(self._pool, self._batches[0], error)
        self.abandon()
        return [_local(batch) for batch in self._batches]

    def cancel(self) -> None:
        """From another thread: make `finish` raise soon."""
        self._cancelled = True
        if stream := self._stream:
            stream.cancel()

    def abandon(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            self._pool.discard(stream)

    def from_server(self) -> list[Assignment | Exception]:
        try:
            return self._answers()
        except DecodeError as error:
            raise ServiceError(f"the server sent a malformed reply: {error}") from None
        finally:
            self.abandon()

    def _send(self, batches: Sequence[Batch], *, retry: bool = False) -> Stream:
        message = codec.encode_stream_request(batches)
        self._stream = stream = self._pool.take(spread=not retry)
        stream.send(message)
        return stream

    def _answers(self) -> list[Assignment | Exception]:
        batches = self._batches
        stream = self._stream or self._send(batches)
        retries = Retries(self._pool.options, self.labels)
        answers: dict[int, Assignment | Exception] = {}
        waiting = list(range(len(batches)))
        while not self._cancelled:
            reused, outcomes = stream.answered, self._receive(stream, batches, retries.deadline())
            if isinstance(outcomes, Failure):
                pause = retries.pause_after(outcomes, busy=False, reused=reused)
            else:
                for i, outcome in zip(waiting, outcomes, strict=True):
                    if isinstance(outcome, Assignment):
                        answers[i] = outcome
                    elif outcome.code is StatusCode.UNAVAILABLE:
                        refusal = outcome
                    else:
                        answers[i] = _error(outcome, stream.address)
                if len(answers) == len(self._batches):
                    self._stream = None
                    self._pool.give_back(stream)
                    return [answers[i] for i in range(len(answers))]
                waiting = [i for i in waiting if i not in answers]
                self._pool.avoid(stream.address, 0)  # another replica may have room
                pause = retries.pause_after(refusal, busy=True, reused=False)
            self.abandon()
            time.sleep(pause)
            batches = [self._batches[i] for i in waiting]
            stream = self._send(batches, retry=True)
        raise ServiceError("the call was cancelled")

    def _receive(
        self, stream: Stream, batches: Sequence[Batch], deadline: float
    ) -> list[codec.Outcome] | Failure:
        start, stream.deadline = time.monotonic(), deadline
        reply = stream.receive()
        stream.deadline = math.inf
        if not isinstance(reply, Failure):
            return codec.decode_stream_response(reply, batches)
        if self._cancelled or reply.code in FINAL or "larger than max" in reply.message:
            raise _error(reply, stream.address)
        self._pool.avoid(stream.address, time.monotonic() - start)
        return reply


def _error(failure: Failure, address: str) -> Exception:
    if failure.code is StatusCode.INVALID_ARGUMENT:
        return InvalidInput(failure.message)
    if failure.code is StatusCode.RESOURCE_EXHAUSTED:
        return InvalidInput(
            f"the batch is past the server's limit on labels (max_labels, by default 500,000); "
            f"split it. {failure.message}"
        )
    return ServiceError(f"{address} answered {failure.code.name}: {failure.message}")


def _local(batch: Batch) -> Assignment | Exception:
    layout = batch.layout
    try:
        return assign(
            batch.targets,
            layout.shapes,
            layout.head,
            image_size=layout.image_size,
            batch_size=layout.batch_size,
        )
    except InvalidInput as error:
        return error


def _report_outage(pool: Pool, batch: Batch, error: Exception) -> None:
    """Compute locally until a probe in the background gets an answer."""

    def probe() -> None:
        empty = [Batch(np.empty((0, 6), np.float32), batch.layout)]
        while not pool.closed:
            time.sleep(PROBE_S)
            try:
                Exchange(pool, empty).from_server()
            except ServiceUnavailable:
                continue
            except ServiceError:  # a server answered, and the next call will raise what it said
                pass
            log.info("%s answers again", pool.options.address)
            pool.down = False
            return

    if pool.go_down():
        log.warning("computing locally until a server is back: %s", error)
        threading.Thread(target=probe, name="labelassign-probe", daemon=True).start()
