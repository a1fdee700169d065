"""One open AssignStream, on a connection of its own, driven by the caller's thread.

grpcio's public streaming call passes each message through two more Python threads, which alone
costs a small batch its lead over YOLOv5 in process. So this file, and no other, uses the call
object beneath it, as grpcio's own blocking calls do. The tests run it on the oldest and newest
grpcio that the project supports.
"""

import json
import math
import os
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from assign_client.errors import ServiceError
from assign_client.forks import between_forks
from assign_client.options import Options
from assign_proto.codec import SERVICE, Failure, status_code

_METHOD = f"/{SERVICE}/AssignStream".encode()
_SHUFFLE = {"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]}
_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_channelz": 0,
    "grpc.enable_http_proxy": 0,  # http_proxy is meant for the web, and would catch loopback too
    # Connections shared between channels would be shared with a forked child too.
    "grpc.use_local_subchannel_pool": 1,
    # Each new connection resolves the name again and picks one of its addresses at random.
    "grpc.service_config": json.dumps(_SHUFFLE),
    "grpc.service_config_disable_resolution": 1,
    "grpc.enable_retries": 0,  # it cannot resend on a stream, so Exchange does
    "grpc.minimal_stack": 1,  # no size limits or compression to pay for
    "grpc.http2.max_frame_size": 2**24 - 1,
    # Notice a frozen server.
    "grpc.keepalive_time_ms": 1000,
    "grpc.keepalive_timeout_ms": 2000,
    "grpc.http2.ping_timeout_ms": 2000,
    "grpc.http2.max_pings_without_data": 0,
}
_FORK_SAFE = tuple(map(int, grpc.__version__.split(".")[:2])) >= (1, 81)

# With the process that opened each. A forked child must neither use nor free its parent's.
_OPEN: dict["Stream", int] = {}


class Stream:
    """Carries one message at a time. Only `cancel` may be called by other than its holder."""

    _call: Any = None

    @between_forks
    def __init__(self, address: str, options: Options, renew_at: float) -> None:
        if not _FORK_SAFE and set(_OPEN.values()) - {os.getpid()}:
            raise ServiceError(
                f"this process was forked while its parent had a stream open, on which grpcio "
                f"{grpc.__version__} may hang or crash. Upgrade to grpcio 1.81 or later, close the "
                "parent's client first, or start workers with multiprocessing_context='spawn'"
            )
        self.address, self.renew_at = address, renew_at
        self.answered = False
        self.deadline = math.inf  # when the pool's watchdog should cancel it
        settings = list(_CHANNEL_OPTIONS.items())
        self._channel: Any
        if options.tls is None:
            self._channel = grpc.insecure_channel(address, settings)
        else:
            if options.tls.server_name:
                settings.append(("grpc.ssl_target_name_override", options.tls.server_name))
            self._channel = grpc.secure_channel(address, options.tls.credentials(), settings)
        _OPEN[self] = os.getpid()

        metadata = (("authorization", f"Bearer {options.token}"),) if options.token else None
        operations = (
            ((cygrpc.SendInitialMetadataOperation(metadata, 0),), "opened"),
            ((cygrpc.ReceiveInitialMetadataOperation(0),), "accepted"),
            ((cygrpc.ReceiveStatusOnClientOperation(0),), "ended"),
        )
        self._due = {name for _, name in operations}
        self._failure = Failure(grpc.StatusCode.UNAVAILABLE, "the server ended the stream")
        propagation = cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS
        self._call = self._channel._channel.segregated_call(
            propagation, _METHOD, None, None, metadata, None, operations
        )

    @between_forks
    def send(self, message: bytes) -> None:
        """Returns at once; gRPC's own threads send it, and read the reply."""
        operations = (cygrpc.SendMessageOperation(message, 0), cygrpc.ReceiveMessageOperation(0))
        if self._call.operate(operations, "answered"):
            self._due.add("answered")

    @between_forks
    def receive(self) -> bytes | Failure:
        """Waits for the reply, or for the reason why the stream ended."""
        while "answered" in self._due:
            event = self._next_event()
            if event.tag == "answered":
                reply: bytes | None = event.batch_operations[1].message()
                if reply is not None:
                    self.answered = True
                    return reply
        while self._due:
            self._next_event()
        return self._failure

    def _next_event(self) -> Any:
        try:
            event = self._call.next_event()
        except BaseException:  # Ctrl-C: an event may be lost, so none can be waited for
            self.interrupt()
            self._due.clear()
            raise
        self._due.remove(event.tag)
        if event.tag == "ended" and (status := event.batch_operations[0]).code():
            self._failure = Failure(status_code(status.code()), status.details())
        return event

    def interrupt(self) -> None:
        """Makes `receive` return."""
        if self._call:
            self._call.cancel(cygrpc.StatusCode.deadline_exceeded, "no answer in time")

    cancel = between_forks(interrupt)

    @between_forks
    def close(self) -> None:
        if self._due:
            self.interrupt()
        while self._due:
            self._next_event()
        self._channel.close()
        del _OPEN[self]
