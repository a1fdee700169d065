"""Getting one message of batches answered, whatever happens to the servers meanwhile."""

import logging
import math
import random
import threading
import time
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError
from grpc import StatusCode

from assign_client.errors import ServiceError, ServiceUnavailable
from assign_client.pool import Pool
from assign_client.stream import Stream
from assign_core import Assignment, InvalidInput, assign
from assign_proto import codec
from assign_proto.codec import Batch, Failure

log = logging.getLogger("labelassign")

# A proxy answers pings for a frozen server, so a late reply is a failure too. The wait doubles
# with each try, in case the server is only slow.
PATIENCE_S, PATIENCE_A_LABEL_S = 3.0, 4e-5
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.05, 2.0
FALLBACK_RETRIES = 2
PROBE_S = 1.0
# Any other end of a stream may be the network's or a proxy's doing, and is retried.
FINAL = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNIMPLEMENTED,
)


class Exchange:
    """Sends when built; `finish` waits, and resends what is left unanswered."""

    def __init__(self, pool: Pool, batches: Sequence[Batch], *, probe: bool = False) -> None:
        self._pool, self._batches = pool, batches
        self._stream: Stream | None = None
        if probe or not pool.down:
            self._send(batches)

    def finish(self) -> list[Assignment | Exception]:
        """Each batch's result, or its own error."""
        if self._stream is not None:
            try:
                return self._answers()
            except ServiceUnavailable as error:
                if not self._pool.options.fallback:
                    raise
                _report_outage(self._pool, self._batches[0], error)
        return [_local(batch) for batch in self._batches]

    def abandon(self) -> None:
        if self._stream is not None:
            self._pool.discard(self._stream)
            self._stream = None

    def _send(self, batches: Sequence[Batch]) -> None:
        message = codec.encode_stream_request(batches)
        self._stream = self._pool.take()
        self._stream.send(message)

    def _answers(self) -> list[Assignment | Exception]:
        options, batches = self._pool.options, self._batches
        start = time.monotonic()
        deadline = start + options.timeout
        patience = PATIENCE_S + PATIENCE_A_LABEL_S * sum([len(b.targets) for b in batches])
        retries = min(options.retries, FALLBACK_RETRIES) if options.fallback else options.retries
        answers: dict[int, Assignment | Exception] = {}
        waiting, tries, outages = list(range(len(batches))), 0, 0
        while True:
            wait = patience * 2 ** min(outages, 10) if outages < retries else math.inf
            outcomes = self._receive(batches, min(time.monotonic() + wait, deadline))
            if isinstance(outcomes, Failure):
                failure, outages = outcomes, outages + 1
            else:  # a server that is only busy is waited for until the deadline
                for i, outcome in zip(waiting, outcomes, strict=True):
                    if isinstance(outcome, Assignment):
                        answers[i] = outcome
                    elif outcome.code is StatusCode.UNAVAILABLE:
                        failure = outcome
                    else:
                        answers[i] = _error(outcome, options.address)
                if len(answers) == len(self._batches):
                    return [answers[i] for i in range(len(answers))]
                waiting = [i for i in waiting if i not in answers]

            pause = min(FIRST_BACKOFF_S * 2 ** min(tries, 10), MAX_BACKOFF_S) if tries else 0
            pause *= random.SystemRandom().uniform(0.8, 1.2)
            tries += 1
            if outages > retries or time.monotonic() + pause >= deadline:
                raise ServiceUnavailable(
                    f"no answer from {options.address} after {tries} tries in "
                    f"{time.monotonic() - start:.1f} s; is `labelassign serve` running there? "
                    f"The last ended with {failure.code.name}: {failure.message}"
                )
            time.sleep(pause)
            batches = [self._batches[i] for i in waiting]
            self._send(batches)

    def _receive(self, batches: Sequence[Batch], deadline: float) -> list[codec.Outcome] | Failure:
        """One try. Afterwards the stream is back in the pool, or closed."""
        stream, pool = self._stream, self._pool
        assert stream is not None
        start, stream.deadline = time.monotonic(), deadline
        try:
            reply = stream.receive()
            stream.deadline = math.inf
            if isinstance(reply, Failure):
                if reply.code in FINAL or "larger than max" in reply.message:
                    raise _error(reply, stream.address)
                pool.avoid(stream.address, time.monotonic() - start)
                return reply
            outcomes = codec.decode_stream_response(reply, batches)
            if any(type(x) is Failure and x.code is StatusCode.UNAVAILABLE for x in outcomes):
                pool.avoid(stream.address, 0)  # another replica may have room
            else:
                self._stream = None
                pool.give_back(stream)
            return outcomes
        except DecodeError as error:
            raise ServiceError(f"{stream.address} sent a malformed reply: {error}") from None
        finally:
            self.abandon()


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
                Exchange(pool, empty, probe=True)._answers()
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
