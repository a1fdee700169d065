"""Keeps `fork` and this client's calls into gRPC apart.

gRPC resets itself in a forked child only if no thread was inside it. Otherwise the child inherits
a poller that waits for a thread that no longer exists, and now and then aborts.
"""

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

WAIT_S = 1.0  # for the replies under way; then their calls are cancelled, and later resent

_inside: list[Any] = []
_forking = threading.Lock()


def between_forks(method: Method) -> Method:
    """For each method of a stream that calls gRPC. The stream must have `interrupt`."""

    @functools.wraps(method)
    def guarded(stream: Any, *arguments: Any) -> Any:
        # Announce first and look second; the fork does the reverse, so one sees the other.
        _inside.append(stream)
        while _forking.locked():
            _inside.remove(stream)
            with _forking:
                _inside.append(stream)
        try:
            return method(stream, *arguments)
        finally:
            _inside.remove(stream)

    return cast(Method, guarded)


def _before_fork() -> None:
    _forking.acquire()
    if not _emptied():
        for stream in list(_inside):
            stream.interrupt()
        _emptied()


def _emptied() -> bool:
    deadline = time.monotonic() + WAIT_S
    while _inside and time.monotonic() < deadline:
        time.sleep(0.0005)
    return not _inside


def _in_child() -> None:
    global _forking
    _forking = threading.Lock()
    _inside.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _forking.release(), after_in_child=_in_child
    )
