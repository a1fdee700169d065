"""What a worker has taken on, and when it refuses more."""

import asyncio

from assign_server import metrics
from assign_server.logs import fields, log
from assign_server.settings import Settings

LARGE_BYTES = 2**22


class Unavailable(Exception):
    """A refusal that the client may retry."""


def overloaded(limit: str) -> Unavailable:
    metrics.OVERLOADS.labels(limit).inc()
    log.warning("overloaded", extra=fields(limit=limit))
    return Unavailable(f"the server is overloaded ({limit}); retry with backoff")


class Admission:
    """Counts messages from their arrival until their reply has left, so stalled readers count.

    Large and small messages have a byte budget each, so that one huge reply shuts nobody out.
    Work starts only while its budget has room, and may then overshoot it.
    """

    def __init__(self, settings: Settings) -> None:
        self._max_requests, self._budget = settings.max_requests, settings.max_held_mib * 2**20
        self.requests = 0
        self.held = [0, 0]  # bytes: small, large
        self.draining = False

    def admit(self, size: int) -> "Ticket":
        if self.draining:
            raise Unavailable("the server is shutting down; retry")
        if self.requests >= self._max_requests:
            raise overloaded("max_requests")
        self.check(large=size >= LARGE_BYTES)
        return Ticket(self, size)

    def check(self, *, large: bool, own: "Ticket | None" = None) -> None:
        """Refuse if the budget is spent, leaving aside what the ticket `own` holds of it."""
        ours = own.size if own and (own.size >= LARGE_BYTES) == large else 0
        if self.held[large] - ours >= self._budget:
            raise overloaded("max_held_mib")

    async def drained(self) -> None:
        while self.requests:
            await asyncio.sleep(0.01)


class Ticket:
    """One admitted message. Only the event loop's thread touches it."""

    def __init__(self, admission: Admission, size: int) -> None:
        self._admission, self.size = admission, 0
        admission.requests += 1
        metrics.IN_FLIGHT.set(admission.requests)
        self.resize(size)

    def resize(self, size: int) -> None:
        held = self._admission.held
        held[self.size >= LARGE_BYTES] -= self.size
        held[size >= LARGE_BYTES] += size
        self.size = size

    def release(self, *_: object) -> None:
        self.resize(0)
        self._admission.requests -= 1
        metrics.IN_FLIGHT.set(self._admission.requests)
