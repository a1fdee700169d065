"""Who may call: TLS, mutual TLS and the bearer token."""

import hmac
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from assign_server import metrics
from assign_server.settings import Settings

_REFUSAL = "the bearer token is missing or wrong"
_METHODS = ("Assign", "AssignStream", "ListPresets")


class TokenCheck(grpc.aio.ServerInterceptor):
    """Guards every service but health, before any message is read."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        path = handler_call_details.method
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        scheme, _, token = given.partition(" ")
        known = hmac.compare_digest(token.encode(), self._token) and scheme.lower() == "bearer"
        if known or path.startswith("/grpc.health.v1.Health/"):
            return await continuation(handler_call_details)
        method = path.rpartition("/")[2]
        metrics.count_request(
            method if method in _METHODS else "other", grpc.StatusCode.UNAUTHENTICATED
        )
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, _REFUSAL)


def credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not settings.tls_cert:
        return None
    pair = Path(settings.tls_key).read_bytes(), Path(settings.tls_cert).read_bytes()
    authority = Path(settings.tls_client_ca).read_bytes() if settings.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
