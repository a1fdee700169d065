"""Client and AsyncClient."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeAlias

from assign_client.exchange import Exchange
from assign_client.options import TLS, Options
from assign_client.pipeline import Pipeline, result_for
from assign_client.pool import Pool
from assign_core import Assignment, Head
from assign_core.checks import host_targets
from assign_core.engine import runner
from assign_core.layout import layout_for
from assign_core.rules import SizeRatio
from assign_proto.codec import Batch

Pair: TypeAlias = tuple[Any, Any]
"""(targets, shapes)"""


class _Base:
    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        timeout: float = 30.0,
        retries: int = 8,
        streams: int = 4,
        fallback: bool = False,
        tls: TLS | None = None,
        token: str | None = None,
    ) -> None:
        """Connects at first use. Threads may share a client, and it survives fork and pickle.

        address: "host:port", "a:1,b:2", "dns:///name:port" or "unix:path".
        timeout: seconds to wait for one batch, retries included.
        retries: further tries when no server answers; the default takes about 7 s.
        streams: the messages that `assign_many` keeps in flight, each on its own connection.
        fallback: compute in this process while no server answers. Needs the full package.
        token: the bearer token that the server asks for.
        """
        self._options = Options(address, timeout, retries, streams, fallback, tls, token)
        self._pools: dict[int, Pool] = {}
        # What would fail in the middle of a run fails now.
        if fallback:
            runner("numba", SizeRatio)
        if tls:
            tls.credentials()

    def _pool(self) -> Pool:
        pid = os.getpid()  # a forked child gets streams of its own
        return self._pools.get(pid) or self._pools.setdefault(pid, Pool(self._options))

    def _exchange(
        self, targets: Any, shapes: Any, head: Head, batch_size: int | None, image_size: Any
    ) -> Exchange:
        layout = layout_for(head, shapes, image_size, batch_size)
        return Exchange(self._pool(), [Batch(host_targets(targets), layout)])

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_pools": {}}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._options.address!r})"


class Client(_Base):
    """Calls the service with the arguments, result and InvalidInput of `assign_core.assign`."""

    def assign(
        self,
        targets: Any,
        shapes: Any,
        head: Head,
        *,
        batch_size: int | None = None,
        image_size: Any = None,
    ) -> Assignment:
        exchange = self._exchange(targets, shapes, head, batch_size, image_size)
        return result_for(exchange.finish()[0], targets)

    def assign_many(
        self,
        pairs: Iterable[Pair],
        head: Head,
        *,
        batch_size: int | None = None,
        image_size: Any = None,
    ) -> Iterator[Assignment]:
        """The results of (targets, shapes) pairs, in order. It reads `pairs` some way ahead.

        An error is raised in its turn, after the results of all earlier pairs.
        """
        with closing(Pipeline(self._pool(), head, image_size, batch_size)) as pipeline:
            source = iter(pairs)
            while True:
                try:
                    full = pipeline.push(*next(source))
                except Exception as stop:
                    error = stop
                    break
                if full:
                    yield from self._results(*pipeline.pop())
            while pipeline.flush():
                yield from self._results(*pipeline.pop())
            if not isinstance(error, StopIteration):
                raise error

    def _results(self, exchange: Exchange, given: list[Any]) -> Iterator[Assignment]:
        return map(result_for, exchange.finish(), given)

    def close(self) -> None:
        self._pool().close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """Client's methods for asyncio. Calls wait in threads of its own, and can be cancelled."""

    async def assign(
        self,
        targets: Any,
        shapes: Any,
        head: Head,
        *,
        batch_size: int | None = None,
        image_size: Any = None,
    ) -> Assignment:
        exchange = self._exchange(targets, shapes, head, batch_size, image_size)
        return next(await self._results(exchange, [targets]))

    async def assign_many(
        self,
        pairs: Iterable[Pair] | AsyncIterable[Pair],
        head: Head,
        *,
        batch_size: int | None = None,
        image_size: Any = None,
    ) -> AsyncIterator[Assignment]:
        with closing(Pipeline(self._pool(), head, image_size, batch_size)) as pipeline:
            source = aiter(pairs if isinstance(pairs, AsyncIterable) else _as_async(pairs))
            while True:
                try:
                    full = pipeline.push(*await anext(source))
                except Exception as stop:
                    error = stop
                    break
                if full:
                    for result in await self._results(*pipeline.pop()):
                        yield result
            while pipeline.flush():
                for result in await self._results(*pipeline.pop()):
                    yield result
            if not isinstance(error, StopAsyncIteration):
                raise error

    async def _results(self, exchange: Exchange, given: list[Any]) -> Iterator[Assignment]:
        waiting = self._pool().threads.submit(exchange.finish)
        try:
            return map(result_for, await asyncio.wrap_future(waiting), given)
        except asyncio.CancelledError:
            if waiting.cancel():
                exchange.abandon()
            exchange.cancel()
            raise

    async def close(self) -> None:
        self._pool().close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _as_async(pairs: Iterable[Pair]) -> AsyncIterator[Pair]:
    for pair in pairs:
        yield pair
