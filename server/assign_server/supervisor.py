"""`serve`: the metrics page, and one worker in this process or several beneath it.

prometheus_client picks its single- or multi-process mode when it is first imported, so this
module imports it, and everything that uses it, late.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from assign_server import logs, preflight
from assign_server.devices import devices_by_worker
from assign_server.logs import fields, log
from assign_server.settings import Settings, StartupError

_MULTIPROCESS = "PROMETHEUS_MULTIPROC_DIR"


def serve(settings: Settings) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit code. Raises StartupError."""
    logs.configure()
    # Until a lone worker serves, it has nothing to tidy, and LLVM's callbacks swallow SystemExit.
    leave = sys.exit if settings.workers > 1 else os._exit
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: leave(0))
    with ExitStack() as held:
        devices = devices_by_worker(settings)
        settings = preflight.checked(settings, held)
        os.environ.pop(_MULTIPROCESS, None)
        if settings.workers > 1:
            folder = held.enter_context(tempfile.TemporaryDirectory(prefix="labelassign-"))
            os.environ[_MULTIPROCESS] = folder
        page = _start_metrics(settings)

        def announce(used: object) -> None:
            where = {"listen": settings.listen, "metrics": page, "health": settings.health}
            log.info("serving", extra=fields(**where, workers=settings.workers, devices=used))

        if settings.workers > 1:
            return _supervise(settings, devices, announce)
        from assign_server import process

        return process.run(settings, devices[0], announce)


def _start_metrics(settings: Settings) -> str:
    if settings.metrics == "off":
        return "off"
    import prometheus_client as prometheus
    from prometheus_client.multiprocess import MultiProcessCollector

    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus.REGISTRY
    if settings.workers > 1:
        MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
    host, port = preflight.split_address("--metrics", settings.metrics)
    try:
        server, _ = prometheus.start_http_server(port, host, registry)
    except OSError as error:
        raise StartupError(
            f"cannot listen on {settings.metrics} (--metrics): {error.strerror}"
        ) from None
    return f"{settings.metrics.rpartition(':')[0]}:{server.server_port}"


def _supervise(
    settings: Settings, devices: list[list[str]], announce: Callable[[object], None]
) -> int:
    from prometheus_client.multiprocess import mark_process_dead

    workers: dict[int, BaseProcess] = {}
    try:
        started = [_start(settings, names, workers, i) for i, names in enumerate(devices)]
        announce([ready() for ready in started])
        while True:
            wait([worker.sentinel for worker in workers.values()])
            for i, worker in list(workers.items()):
                if not worker.is_alive():
                    log.info(
                        "replacing a worker", extra=fields(was=worker.pid, code=worker.exitcode)
                    )
                    mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                    _replace(settings, devices[i], workers, i)
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        for worker in workers.values():
            worker.terminate()
        for worker in workers.values():
            worker.join(settings.drain_delay_s + settings.drain_timeout_s + 2)
            worker.kill()


def _replace(
    settings: Settings, devices: list[str], workers: dict[int, BaseProcess], index: int
) -> None:
    """A replacement that cannot start leaves the others serving, and is tried again."""
    try:
        _start(settings, devices, workers, index)()
    except StartupError as error:
        log.error("a worker could not start", extra=fields(error=str(error)))
        time.sleep(1)


def _start(
    settings: Settings, devices: list[str], workers: dict[int, BaseProcess], index: int
) -> Callable[[], Any]:
    """Start worker `index`. The result waits until it serves, and returns its devices."""
    context = multiprocessing.get_context("spawn")  # neither gRPC nor CUDA survives a fork
    ours, theirs = context.Pipe(duplex=False)
    with theirs:
        worker = context.Process(target=_work, args=(settings, devices, theirs))
        worker.start()
    workers[index] = worker
    return partial(_wait_until_ready, ours)


def _wait_until_ready(pipe: Connection) -> Any:
    with pipe:
        try:
            report = pipe.recv()
        except EOFError:
            raise StartupError("a worker died while it started") from None
    if isinstance(report, StartupError):
        raise report
    return report


def _work(settings: Settings, devices: list[str], pipe: Connection) -> None:
    logs.configure()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from assign_server import process

    try:
        sys.exit(process.run(settings, devices, pipe.send))
    except StartupError as error:
        pipe.send(error)


def _end_with_parent() -> None:
    """A worker that outlived a killed supervisor would hold the port."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
