"""A client's open streams in one process: which to use next, and when to close them."""

import math
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from assign_client.errors import ServiceError
from assign_client.options import Options
from assign_client.stream import Stream

IDLE_S = 10.0  # an unused stream closes after this long
RENEW_S = 30.0  # a used one about this often, so that new replicas get work
TICK_S = 0.05
ASYNC_CALLS = 16  # that wait at once, each on a connection

# Not the shared generator: using it would change the seeded augmentations of a training run.
_random = random.SystemRandom()


class Pool:
    def __init__(self, options: Options) -> None:
        # Freeing one large, untouched block makes glibc keep freed memory up to that size
        # (mallopt(3), M_MMAP_THRESHOLD). Else each reply of a few MB pays for fresh pages.
        bytes(30 * 2**20)
        self.options = options
        self.closed = False
        self.down = False  # under fallback: no server answers
        self.threads = ThreadPoolExecutor(ASYNC_CALLS, "labelassign")  # start only when used
        self._lock = threading.RLock()  # collecting a dropped assign_many can re-enter
        self._open: set[Stream] = set()
        self._idle: deque[tuple[Stream, float]] = deque()  # with the time that each came back
        self._counts: Counter[str] = Counter()
        self._avoid_until = dict.fromkeys(options.addresses, 0.0)
        self._watching = False

    def take(self, *, spread: bool) -> Stream:
        """A stream for the caller alone. `spread` puts an address without one before idle ones."""
        with self._lock:
            if self.closed:
                raise ServiceError("the client is closed")
            now = time.monotonic()
            well = [address for address, until in self._avoid_until.items() if until <= now]
            if self._idle and (not spread or all(map(self._counts.get, well))):
                return self._idle.popleft()[0]
            if well:
                address = min(_random.sample(well, len(well)), key=self._counts.__getitem__)
            else:
                address = min(self._avoid_until, key=self._avoid_until.__getitem__)
            stream = Stream(address, self.options, now + RENEW_S * _random.uniform(0.75, 1.25))
            self._open.add(stream)
            self._counts[address] += 1
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="labelassign", daemon=True).start()
            return stream

    def give_back(self, stream: Stream) -> None:
        now = time.monotonic()
        with self._lock:
            if not self.closed and now < stream.renew_at:
                self._idle.append((stream, now))
                return
        self.discard(stream)

    def discard(self, stream: Stream) -> None:
        with self._lock:
            self._open.remove(stream)
            self._counts[stream.address] -= 1
        stream.close()

    def avoid(self, address: str, lost_s: float) -> None:
        """Prefer other addresses for a while: the longer, the more this failure cost."""
        with self._lock:
            self._avoid_until[address] = time.monotonic() + min(max(20 * lost_s, 1), 60)
            stale = [entry for entry in self._idle if entry[0].address == address]
            for entry in stale:
                self._idle.remove(entry)
        for stream, _ in stale:
            self.discard(stream)

    def go_down(self) -> bool:
        """Set `down`. True for the one caller that changed it."""
        with self._lock:
            was_up, self.down = not self.down, True
        return was_up

    def close(self) -> None:
        self.closed = True
        self._sweep(math.inf)

    def _sweep(self, now: float) -> None:
        """Cancel the streams that are past their deadline, and close those idle for too long."""
        stale = []
        with self._lock:
            while self._idle and self._idle[0][1] + IDLE_S <= now:
                stale.append(self._idle.popleft()[0])
            for stream in list(self._open):
                if stream.deadline <= now:
                    stream.cancel()
        for stream in stale:
            self.discard(stream)

    def _watch(self) -> None:
        # gRPC has deadlines only for whole streams, so this thread keeps those of messages.
        while True:
            time.sleep(TICK_S)
            self._sweep(time.monotonic())
            with self._lock:
                if not self._open:
                    self._watching = False
                    return
