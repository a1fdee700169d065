"""How long to wait for a reply, and when to try again."""

import math
import random
import time

from assign_client.errors import ServiceUnavailable
from assign_client.options import Options
from assign_proto.codec import Failure

# A proxy answers pings for a frozen server, so a late reply is a failure too.
PATIENCE_S, PATIENCE_A_LABEL_S = 3.0, 4e-5
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.05, 2.0
FALLBACK_RETRIES = 1
_HINT = "; is `labelassign serve` running there?"


class Retries:
    """The tries for one message. A round gives each address one, and pauses lie between rounds."""

    def __init__(self, options: Options, labels: int) -> None:
        self._options, self._start = options, time.monotonic()
        self._patience = PATIENCE_S + PATIENCE_A_LABEL_S * labels
        self._tries = self._rounds = self._silent_rounds = self._in_round = 0

    def deadline(self) -> float:
        """When the try that now begins has failed."""
        options, wait = self._options, self._patience
        if not options.fallback:  # the server may be only slow, and there is no other way
            last = self._silent_rounds >= options.retries and len(options.addresses) == 1
            wait = math.inf if last else wait * 2 ** min(self._silent_rounds, 10)
        return min(time.monotonic() + wait, self._start + options.timeout)

    def pause_after(self, failure: Failure, *, busy: bool, reused: bool) -> float:
        """Seconds until the next try. Raises ServiceUnavailable if there is none.

        busy: the server answered, so it is waited for until the timeout.
        reused: the stream had lain idle, and a server that has since restarted would end it.
        """
        options, pause = self._options, 0.0
        self._in_round += not (reused and self._tries == 0)
        self._tries += 1
        if self._in_round == len(options.addresses):
            if self._rounds:
                pause = min(FIRST_BACKOFF_S * 2 ** min(self._rounds, 10), MAX_BACKOFF_S)
                pause *= random.SystemRandom().uniform(0.8, 1.2)
            self._in_round, self._rounds = 0, self._rounds + 1
            self._silent_rounds += not busy

        spent = time.monotonic() - self._start
        most = min(options.retries, FALLBACK_RETRIES) if options.fallback else options.retries
        if self._silent_rounds <= most and spent + pause < options.timeout:
            return pause
        what, hint = ("no room at", "") if busy else ("no answer from", _HINT)
        raise ServiceUnavailable(
            f"{what} {options.address} after {self._tries} tries in {spent:.1f} s{hint} "
            f"(the last ended with {failure.code.name}: {failure.message})"
        )
