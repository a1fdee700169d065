"""A client's settings. They are plain data, which is all of a client that pickles."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import grpc

from assign_core import InvalidInput
from assign_core.checks import count, number


@dataclass(frozen=True, kw_only=True)
class TLS:
    """Paths of PEM files.

    ca: the authority of the server's certificate; by default the public ones.
    cert, key: this client's own, for mutual TLS.
    server_name: the name on the server's certificate, if it is not the address.
    """

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidInput("mutual TLS needs both cert and key")

    def credentials(self) -> grpc.ChannelCredentials:
        """Read for each connection, so that renewed certificates take effect."""
        paths = (self.ca, self.key, self.cert)
        return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))


@dataclass(frozen=True)
class Options:
    address: str
    timeout: float
    retries: int
    streams: int
    fallback: bool
    tls: TLS | None
    token: str | None = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.address, str) or not self.addresses:
            raise InvalidInput(f"address is {self.address!r}; it must be like '127.0.0.1:50051'")
        if self.address.startswith(("http://", "https://", "grpc://")):
            raise InvalidInput(f"address is {self.address!r}; leave the scheme out, as 'host:port'")
        number("timeout", self.timeout, 1e-3, float("inf"))
        number("retries", self.retries, 0, float("inf"))
        count("streams", self.streams, 256)
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise InvalidInput("token must be printable ASCII, with no spaces or line ends")

    @cached_property
    def addresses(self) -> list[str]:
        if self.address.startswith(("ipv4:", "ipv6:")):  # gRPC's own lists
            return [self.address]
        return [part.strip() for part in self.address.split(",") if part.strip()]
