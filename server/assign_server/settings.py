"""The server's settings. Each is a flag of `labelassign serve` and a LABELASSIGN_* variable."""

from dataclasses import dataclass, field
from typing import Any


class StartupError(Exception):
    """The server cannot start as asked. The message says why."""


def _setting(default: Any, text: str, low: float | None = None, high: float | None = None) -> Any:
    return field(default=default, metadata={"help": text, "range": (low, high)})


@dataclass(frozen=True, kw_only=True, repr=False)  # a repr would show the token
class Settings:
    listen: str = _setting("127.0.0.1:50051", "HOST:PORT or unix:PATH; port 0 picks a free one.")
    metrics: str = _setting("127.0.0.1:9464", "HOST:PORT of the Prometheus page, or 'off'.")
    health: str = _setting("off", "HOST:PORT that also serves health, without TLS, for probes.")
    device: str = _setting("auto", "auto, cpu, cuda (every GPU), or a list like cuda:0,cuda:1.")
    backend: str = _setting("auto", "auto, numba or torch.")
    workers: int = _setting(1, "Processes that share the port.", 1, 256)

    max_labels: int = _setting(500_000, "Labels in one batch.", 1, 2**24)
    max_reply_mib: int = _setting(512, "Size of one batch's reply.", 1, 1000)
    max_streams: int = _setting(1024, "Open streams of a worker.", 1)
    max_requests: int = _setting(256, "Messages that a worker has accepted and not yet sent.", 1)
    max_held_mib: int = _setting(256, "Bytes of those messages and their replies.", 1)
    max_queue: int = _setting(1024, "Batches that wait for one torch device.", 1)
    batch_wait_ms: float = _setting(0.0, "Time that a torch device waits for more batches.", 0)
    drain_delay_s: float = _setting(0.0, "After SIGTERM, time to accept work as NOT_SERVING.", 0)
    drain_timeout_s: float = _setting(20.0, "Then the most time to finish accepted work.", 0)

    tls_cert: str = _setting("", "PEM certificate chain; turns TLS on.")
    tls_key: str = _setting("", "PEM private key of --tls-cert.")
    tls_client_ca: str = _setting("", "PEM authority that must have signed each client.")
    token: str = _setting("", "Bearer token to ask for. Prefer the variable: `ps` shows flags.")
    allow_unauthenticated: bool = _setting(False, "Listen beyond loopback with neither of those.")
