"""The life of one worker process: warm up, serve, drain."""

import asyncio
import ctypes
import gc
import platform
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from assign_core import Limits, assign
from assign_core.presets import PRESETS
from assign_proto.codec import SERVICE
from assign_server import metrics, security
from assign_server.admission import Admission
from assign_server.devices import worthwhile
from assign_server.logs import fields, log
from assign_server.service import Service
from assign_server.settings import Settings, StartupError
from assign_server.workers import Workers

if TYPE_CHECKING:
    from assign_server.batching import DeviceWorker

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def run(settings: Settings, devices: list[str], on_ready: Callable[[dict[str, Any]], None]) -> int:
    """Serve until SIGTERM or SIGINT; returns the exit code. `on_ready` learns the devices."""
    _keep_freed_memory()
    warm_up()  # the port opens only once every kernel is loaded
    metrics.start_at_zero()
    return uvloop.run(_serve(settings, worthwhile(devices, settings), on_ready))


def warm_up() -> None:
    for head in PRESETS.values():
        assign([(0, 0, 0.5, 0.5, 0.1, 0.1)], head.grids((640, 640)), head)


def _keep_freed_memory() -> None:
    """By default glibc hands each reply's pages back, and faulting them in doubles its cost."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def _grpc_options(settings: Settings) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(settings.workers > 1)),
        # Unpacked, a label takes 30 bytes. Below this size, a refusal can name the limit.
        ("grpc.max_receive_message_length", 30 * settings.max_labels + 2**20),
        ("grpc.enable_channelz", 0),
        ("grpc.http2.max_frame_size", 2**24 - 1),
        # Clients ping every second to notice a frozen server; we ping to drop a frozen client.
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.keepalive_time_ms", 20_000),
        ("grpc.http2.ping_timeout_ms", 20_000),
    ]


async def _serve(
    settings: Settings, wanted: dict[str, float], on_ready: Callable[[dict[str, Any]], None]
) -> int:
    loop = asyncio.get_running_loop()
    exit_code: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, exit_code.put_nowait, 0)

    def on_broken() -> None:
        loop.call_soon_threadsafe(exit_code.put_nowait, 1)

    limits = Limits(max_labels=settings.max_labels, max_reply_bytes=settings.max_reply_mib * 2**20)
    devices: list[DeviceWorker] = []
    if wanted:
        from assign_server.selfcheck import start_devices

        devices = start_devices(wanted, settings, limits, on_broken)
    admission = Admission(settings)
    service = Service(Workers(limits, admission, devices), admission, settings.max_streams)
    status = health.aio.HealthServicer()
    await status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    servers = await _listen(settings, service, status)
    gc.freeze()  # a full collection over Numba's objects would stall requests for 50 ms
    on_ready(_describe(devices))

    code = await exit_code.get()
    log.info("draining", extra=fields(requests=admission.requests))
    await status.enter_graceful_shutdown()
    await asyncio.sleep(0 if code else settings.drain_delay_s)
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(service.drain(), settings.drain_timeout_s)
    # The grace lets the last bytes leave; only watchers of health use all of it.
    await asyncio.gather(*(server.stop(grace=1) for server in servers))
    return code


async def _listen(settings: Settings, service: Service, status: Any) -> list[grpc.aio.Server]:
    options = _grpc_options(settings)
    guards = [security.TokenCheck(settings.token)] if settings.token else []
    main = grpc.aio.server(handlers=[service.handler()], interceptors=guards, options=options)
    reflection.enable_server_reflection(
        [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], main
    )
    servers = [(main, settings.listen, security.credentials(settings))]
    if settings.health != "off":
        servers.append((grpc.aio.server(options=options[:1]), settings.health, None))
    for server, address, credentials in servers:
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        try:
            if credentials is None:
                server.add_insecure_port(address)
            else:
                server.add_secure_port(address, credentials)
        except RuntimeError:
            raise StartupError(f"cannot listen on {address}") from None
        await server.start()
    return [server for server, _, _ in servers]


def _describe(devices: list["DeviceWorker"]) -> dict[str, Any]:
    """Which device does which work."""
    used = {
        device.name: "the YOLO rules"
        + (f", from {device.min_pairs:,} labels times anchors" if device.min_pairs else "")
        for device in devices
    }
    return {**used, "cpu": "the rest" if used else "everything"}
