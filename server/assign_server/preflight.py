"""What is checked before any worker starts: the addresses are free, and safe to serve on."""

import dataclasses
import ipaddress
import re
import socket
import ssl
from contextlib import ExitStack
from typing import Any

from assign_server.settings import Settings, StartupError


def split_address(flag: str, address: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[(.+)\]:(\d+)|([^:]+):(\d+)", address)
    if not match or int(match[2] or match[4]) > 65535:
        raise StartupError(f"{flag} is {address!r}; it must be HOST:PORT, such as 127.0.0.1:50051")
    return match[1] or match[3], int(match[2] or match[4])


def checked(settings: Settings, held: ExitStack) -> Settings:
    """`settings` with each port 0 made definite. `held` keeps the ports ours."""
    _check_credentials(settings)
    if settings.health != "off":
        health, _ = _claim("--health", settings.health, settings.workers, held)
        settings = dataclasses.replace(settings, health=health)
    if settings.listen.startswith("unix:"):
        _check_unix(settings)
        return settings
    listen, hosts = _claim("--listen", settings.listen, settings.workers, held)
    guarded = settings.token or settings.tls_client_ca or settings.allow_unauthenticated
    if not guarded and not all(ipaddress.ip_address(host).is_loopback for host in hosts):
        raise StartupError(
            f"--listen {settings.listen} is beyond loopback, so it needs a token "
            "(LABELASSIGN_TOKEN), mutual TLS (--tls-client-ca), or --allow-unauthenticated"
        )
    return dataclasses.replace(settings, listen=listen)


def _check_credentials(settings: Settings) -> None:
    if settings.token and not re.fullmatch(r"[!-~]+", settings.token):
        raise StartupError("the token must be printable ASCII, with no spaces or line ends")
    if not (settings.tls_cert or settings.tls_key or settings.tls_client_ca):
        return
    if not (settings.tls_cert and settings.tls_key):
        raise StartupError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # gRPC would say only "failed to bind"
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise StartupError(f"cannot load --tls-cert with --tls-key: {error}") from None
    try:
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
    except OSError as error:
        raise StartupError(f"cannot load --tls-client-ca: {error}") from None


def _claim(flag: str, address: str, workers: int, held: ExitStack) -> tuple[str, list[Any]]:
    """gRPC is content if any one address of a name is free, and shares ports; so bind each."""
    host, port = split_address(flag, address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        for family, ip in dict.fromkeys((entry[0], entry[4][0]) for entry in found):
            with socket.create_server((ip, port), family=family) as probe:
                port = probe.getsockname()[1]
        if workers > 1:
            # Our workers share the port, and so could those of a server that starts beside us.
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            lock.bind(f"\0labelassign-{found[0][4][0]}-{port}")
    except OSError as error:
        raise StartupError(f"cannot listen on {address} ({flag}): {error.strerror}") from None
    return f"{address.rpartition(':')[0]}:{port}", [entry[4][0] for entry in found]


def _check_unix(settings: Settings) -> None:
    if settings.workers > 1:
        raise StartupError("several workers cannot share a unix socket; listen on a port")
    with socket.socket(socket.AF_UNIX) as probe:  # gRPC would take the path from a live server
        if probe.connect_ex(settings.listen.removeprefix("unix:").removeprefix("//")) == 0:
            raise StartupError(f"cannot listen on {settings.listen}: Address already in use")
