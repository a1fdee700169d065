"""The Prometheus metrics. Every label comes from a small fixed set, never from a request."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from grpc import StatusCode
from prometheus_client import Counter, Gauge, Histogram

from assign_core.result import Counts
from assign_proto.codec import Failure

_SECONDS = [scale * 10.0**power for power in range(-5, 1) for scale in (1, 2.5, 5)] + [10]
_SECONDS = [round(seconds, 7) for seconds in _SECONDS]

REQUESTS = Counter("labelassign_requests", "Batches and other calls answered.", ["method", "code"])
DURATION = Histogram(
    "labelassign_request_duration_seconds",
    "From a message's arrival until its reply is ready to send.",
    ["method"],
    buckets=_SECONDS,
)
IN_FLIGHT = Gauge(
    "labelassign_requests_in_flight",
    "Messages accepted whose reply is not yet sent.",
    multiprocess_mode="livesum",
)
STREAMS = Gauge("labelassign_open_streams", "Open streams.", multiprocess_mode="livesum")
OVERLOADS = Counter("labelassign_overloads", "Refusals, by the limit that was reached.", ["limit"])
BATCHES = Counter("labelassign_batches", "Batches assigned, by what did the work.", ["device"])
LABELS = Counter("labelassign_labels", "Labels assigned.")
POSITIVES = Counter("labelassign_positives", "Positives, by the level's index.", ["level"])
UNMATCHED = Counter("labelassign_unmatched_labels", "Labels that got no positive.")

QUEUE_DEPTH = Gauge(
    "labelassign_queue_depth", "Batches that wait.", ["device"], multiprocess_mode="livesum"
)
QUEUE_WAIT = Histogram(
    "labelassign_queue_wait_seconds", "A batch's wait for its pass.", ["device"], buckets=_SECONDS
)
PASS_REQUESTS = Histogram(
    "labelassign_pass_requests", "Batches a pass.", ["device"], buckets=[2**i for i in range(10)]
)
PASS_LABELS = Histogram(
    "labelassign_pass_labels", "Labels a pass.", ["device"], buckets=[4**i for i in range(2, 11)]
)
COMPUTE = Histogram(
    "labelassign_compute_seconds", "A pass, copies included.", ["device"], buckets=_SECONDS
)
GPU_MEMORY = Gauge(
    "labelassign_gpu_memory_bytes", "Reserved by torch.", ["device"], multiprocess_mode="livesum"
)


@cache  # a labels() call costs more than the increment
def _child(metric: Any, *labels: object) -> Any:
    return metric.labels(*labels)


def count_request(method: str, code: StatusCode, times: int = 1) -> None:
    _child(REQUESTS, method, code.name).inc(times)


def count_message(method: str, outcomes: Sequence[Counts | Failure], seconds: float) -> None:
    _child(DURATION, method).observe(seconds)
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            count_request(method, outcome.code)
            continue
        _child(REQUESTS, method, "OK").inc()
        LABELS.inc(outcome.labels)
        UNMATCHED.inc(outcome.unmatched)
        for level, rows in enumerate(outcome.positives):
            _child(POSITIVES, level).inc(rows)


def start_at_zero() -> None:
    """Prometheus misses the first increment of a series that did not exist before it."""
    for method in ("Assign", "AssignStream"):
        for code in ("OK", "INVALID_ARGUMENT", "UNAVAILABLE", "UNAUTHENTICATED", "INTERNAL"):
            REQUESTS.labels(method, code)
    for limit in ("max_streams", "max_requests", "max_held_mib", "max_queue"):
        OVERLOADS.labels(limit)
