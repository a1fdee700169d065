"""The worker that owns a torch device, and merges the batches that wait into passes."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import torch

from assign_core import Assignment, Limits
from assign_core.backends import torch_yolo
from assign_core.result import Rows
from assign_core.rules import YoloRule
from assign_proto.codec import Batch
from assign_server import metrics
from assign_server.admission import Unavailable, overloaded
from assign_server.kernel import pairs, run_kernel
from assign_server.logs import fields, log
from assign_server.settings import Settings

PASS_PAIRS = 2**22  # labels times anchors; a larger batch gets a pass to itself


def use(device: torch.device) -> None:
    """Make it this thread's GPU; else pinning memory would open a context on GPU 0 too."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


class _Job(NamedTuple):
    batch: Batch
    future: "Future[Assignment | Rows]"
    key: object
    since: float


class DeviceWorker:
    """min_pairs: smaller batches are left to the CPU kernel. on_broken: called from its thread."""

    def __init__(
        self,
        device: torch.device,
        settings: Settings,
        limits: Limits,
        min_pairs: float,
        on_broken: Callable[[], None],
    ) -> None:
        self.device, self.min_pairs = device, min_pairs
        self.name = "torch-cpu" if device.type == "cpu" else str(device)
        self._settings, self._limits, self._on_broken = settings, limits, on_broken
        self._queue: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._running = 0
        self._broken = False
        self._depth = metrics.QUEUE_DEPTH.labels(self.name)
        for metric in (metrics.QUEUE_WAIT, metrics.PASS_REQUESTS, metrics.PASS_LABELS):
            metric.labels(self.name)
        self._compute = metrics.COMPUTE.labels(self.name)
        threading.Thread(target=self._work, name=self.name, daemon=True).start()

    @property
    def load(self) -> int:
        return len(self._queue) + self._running

    def takes(self, batch: Batch) -> bool:
        # A pass needs memory for every pair. A GPU says when it has run out; the host may not.
        most = torch_yolo.HOST_PAIRS if self.device.type == "cpu" else math.inf
        yolo = isinstance(batch.layout.head.rule, YoloRule)
        return yolo and self.min_pairs <= pairs(batch) <= most

    def submit(self, batch: Batch) -> "Future[Assignment | Rows]":
        """Cancelling the future, as a cancelled or expired call does, drops the batch."""
        job = _Job(batch, Future(), torch_yolo.pass_key(batch.layout), time.perf_counter())
        with self._changed:
            if len(self._queue) >= self._settings.max_queue:
                self._queue = deque(job for job in self._queue if not job.future.cancelled())
            if len(self._queue) >= self._settings.max_queue:
                raise overloaded("max_queue")
            self._queue.append(job)
            self._depth.set(len(self._queue))
            self._changed.notify()
        return job.future

    def _work(self) -> None:
        use(self.device)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                due = self._queue[0].since + self._settings.batch_wait_ms / 1000
            if (early := due - time.perf_counter()) > 0:
                time.sleep(early)
            self._run(self._take())
            self._running = 0

    def _take(self) -> list[_Job]:
        """The oldest job, and all that can share its pass."""
        jobs: list[_Job] = []
        total = 0.0
        with self._changed:
            for _ in range(len(self._queue)):
                job = self._queue.popleft()
                size = pairs(job.batch)
                room = len(jobs) < torch_yolo.MAX_BATCHES and total + size <= PASS_PAIRS
                if jobs and not (room and job.key == jobs[0].key):
                    self._queue.append(job)
                elif job.future.set_running_or_notify_cancel():
                    jobs.append(job)
                    total += size
            self._running = len(jobs)
            self._depth.set(len(self._queue))
        for job in jobs:
            metrics.QUEUE_WAIT.labels(self.name).observe(time.perf_counter() - job.since)
        return jobs

    def _run(self, jobs: list[_Job]) -> None:
        if not jobs:
            return
        error = Unavailable(f"{self.name} has failed; retry") if self._broken else self._pass(jobs)
        if error is None:
            return
        if self._broken:
            for job in jobs:
                job.future.set_exception(error)
        elif not self._answers():
            self._broken = True
            log.critical("the device is broken", extra=fields(device=self.name, error=str(error)))
            self._on_broken()
            self._run(jobs)
        elif len(jobs) > 1:  # too large, or one of them is to blame
            self._run(jobs[: len(jobs) // 2])
            self._run(jobs[len(jobs) // 2 :])
        else:
            self._run_on_cpu(jobs[0], error)

    def _pass(self, jobs: list[_Job]) -> Exception | None:
        """Answer every job, or none and return the error."""
        batches = [job.batch[:2] for job in jobs]
        try:
            with self._compute.time():
                results = torch_yolo.run_many(batches, self.device, self._limits)
        except Exception as error:
            return error.with_traceback(None)  # its frames hold the pass's tensors
        metrics.PASS_REQUESTS.labels(self.name).observe(len(jobs))
        metrics.PASS_LABELS.labels(self.name).observe(sum(len(x) for x, _ in batches))
        metrics.BATCHES.labels(self.name).inc(sum(isinstance(x, Rows) for x in results))
        if self.device.type == "cuda":
            metrics.GPU_MEMORY.labels(self.name).set(torch.cuda.memory_reserved(self.device))
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Rows):
                job.future.set_result(result)
            else:
                job.future.set_exception(result)
        return None

    def _answers(self) -> bool:
        """Whether the device still works. A broken CUDA context fails every later call."""
        try:
            torch.ones(1, device=self.device).item()
        except torch.OutOfMemoryError:
            return True
        except RuntimeError:
            return False
        return True

    def _run_on_cpu(self, job: _Job, cause: Exception) -> None:
        """A batch that fails alone would fail again when it was resent."""
        log.warning("a batch went to the CPU", extra=fields(device=self.name, error=str(cause)))
        try:
            job.future.set_result(run_kernel(job.batch, self._limits))
        except Exception as error:
            job.future.set_exception(error)
