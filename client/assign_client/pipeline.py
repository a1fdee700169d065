"""The state of one `assign_many`: batches grouped into messages, several of them in flight."""

import os
from collections import deque
from typing import Any

from assign_client.exchange import Exchange
from assign_client.pool import Pool
from assign_core import Assignment, Head
from assign_core.checks import host_targets
from assign_core.layout import layout_for
from assign_proto.codec import Batch

# A message costs as much as 1,000 labels, and larger ones fall out of the CPU's cache.
MESSAGE_BATCHES, MESSAGE_LABELS = 8, 4000
FLYING_LABELS = 200_000  # over 100 MB of replies; a server would refuse much more


class Pipeline:
    """Nothing here blocks, so the blocking and the asyncio client can both drive it."""

    def __init__(self, pool: Pool, head: Head, image_size: Any, batch_size: int | None) -> None:
        self._pool, self._head, self._sizes = pool, head, (image_size, batch_size)
        self._pid = os.getpid()
        self._group: list[Batch] = []
        self._given: list[Any] = []  # the caller's targets, whose kind the results take
        self._sent: deque[tuple[Exchange, list[Any]]] = deque()

    def push(self, targets: Any, shapes: Any) -> bool:
        """Add a batch. True if the pipeline is now full, and `pop` must come next."""
        layout = layout_for(self._head, shapes, *self._sizes)
        # A copy, since the caller may reuse its array before this one is sent, or sent again.
        batch = Batch(host_targets(targets).copy(), layout)
        labels = sum([len(other.targets) for other in self._group]) + len(batch.targets)
        if labels > MESSAGE_LABELS or len(self._group) == MESSAGE_BATCHES:
            self.flush()
        self._group.append(batch)
        self._given.append(targets)
        flying = sum([exchange.labels for exchange, _ in self._sent])
        return len(self._sent) >= self._pool.options.streams or flying >= FLYING_LABELS

    def flush(self) -> bool:
        """Send the batches that wait for company. True if there is anything to `pop`."""
        if self._group:
            self._sent.append((exchange := Exchange(self._pool, self._group), self._given))
            self._group, self._given = [], []
            exchange.start()
        return bool(self._sent)

    def pop(self) -> tuple[Exchange, list[Any]]:
        """The oldest message, for the caller to finish, and the targets that were given for it."""
        return self._sent.popleft()

    def close(self) -> None:
        while self._sent and os.getpid() == self._pid:  # a forked child may collect its copy
            self._sent.popleft()[0].abandon()


def result_for(answer: Assignment | Exception, targets: Any) -> Assignment:
    if isinstance(answer, Exception):
        raise answer
    return answer.like(targets)
