"""The clients against real servers."""

import asyncio
import math
import pickle
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from assign_client import (
    AsyncClient,
    Client,
    ServiceError,
    ServiceUnavailable,
    exchange,
    pool,
    retries,
)
from assign_core import InvalidInput, assign
from tests.servers import COMMAND, free_address, running, wait_until
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

SIZES = [0, 1, 30, 2500, 400, 400, 7] * 6
PAIRS = [(random_targets(seed, n), SHAPES) for seed, n in enumerate(SIZES)]
EXPECTED = [assign(*pair, YOLOV5) for pair in PAIRS]


def assert_all_same(results, expected=EXPECTED):
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


async def collect(results, into):
    async for result in results:
        into.append(result)


@pytest.fixture(params=["blocking", "asyncio"])
def many(request, server):
    """assign_many of either client, appending to a list."""
    if request.param == "blocking":
        with Client(server.address) as client:
            yield lambda pairs, into: into.extend(client.assign_many(pairs, YOLOV5))
    else:
        client = AsyncClient(server.address)
        yield lambda pairs, into: asyncio.run(collect(client.assign_many(pairs, YOLOV5), into))
        asyncio.run(client.close())


def test_many_results_come_in_order_and_in_the_kind_given(many):
    many([(torch.tensor(x) if i % 2 else x, s) for i, (x, s) in enumerate(PAIRS)], results := [])
    assert_all_same(results)
    assert [torch.is_tensor(result.unmatched) for result in results] == [False, True] * 21


def test_many_may_reuse_its_array(many):
    def pairs(buffer):
        for targets, shapes in PAIRS:
            buffer[: len(targets)] = targets
            yield buffer[: len(targets)], shapes

    many(pairs(np.empty((max(SIZES), 6), np.float32)), results := [])
    assert_all_same(results)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (lambda: (PAIRS[2][0] * 640, SHAPES), InvalidInput),  # the server finds it
        (lambda: (PAIRS[2][0], SHAPES[:1]), InvalidInput),  # the client does
        (lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_many_raises_in_turn(many, bad, error):
    results = []
    with pytest.raises(error):
        many((bad() if i == 30 else pair for i, pair in enumerate(PAIRS)), results)
    assert_all_same(results, EXPECTED[:30])


def test_asyncio_calls_run_side_by_side(server):
    async def pairs():
        for pair in PAIRS:
            yield pair

    async def main():
        async with AsyncClient(server.address) as client:
            assert_all_same(await asyncio.gather(*(client.assign(*p, YOLOV5) for p in PAIRS)))
            assert_all_same([result async for result in client.assign_many(pairs(), YOLOV5)])

    asyncio.run(main())


def test_threads_share_a_client_and_a_copy_pickles(client):
    with ThreadPoolExecutor(8) as threads:
        assert_all_same(threads.map(lambda pair: client.assign(*pair, YOLOV5), PAIRS))
    with pickle.loads(pickle.dumps(client)) as copy:
        assert_same(copy.assign(*PAIRS[2], YOLOV5), EXPECTED[2])
    with pytest.raises(ServiceError, match="closed"):
        copy.assign(*PAIRS[2], YOLOV5)


def test_no_surprise_at_4_mib(client):
    targets = random_targets(0, 200_000)  # 4.8 MB up, 100 MB down
    result = client.assign(targets, SHAPES, YOLOV5)
    assert np.array_equal(result.buffer, assign(targets, SHAPES, YOLOV5).buffer)


def test_it_leaves_the_callers_random_numbers_alone(server):
    state = random.getstate()
    with Client(f"{server.address},{free_address()}") as client:
        assert_all_same(client.assign_many(PAIRS, YOLOV5))
    assert random.getstate() == state


def test_it_loads_neither_torch_nor_numba_and_exits_quietly_unclosed(server):
    script = f"""
import sys
from assign_client import Client
from assign_core import Head
client = Client({server.address!r})
pair = [[0, 0, .5, .5, .1, .1]], {SHAPES}
assert len(client.assign(*pair, Head.preset("yolov5")).levels) == 3
unfinished = client.assign_many([pair] * 100, Head.preset("yolov5"))
next(unfinished)
print(sorted({{"numba", "torch", "yaml", "prometheus_client"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"[]\n", b"")


def test_streams_close_when_idle_or_abandoned(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_S", 0.5)
    with running() as server, Client(server.address) as client:
        results = client.assign_many(PAIRS, YOLOV5)
        next(results)
        wait_until(lambda: server.metric("labelassign_open_streams") > 1)
        results.close()
        wait_until(lambda: server.metric("labelassign_open_streams") == 0)
        assert_same(client.assign(*PAIRS[2], YOLOV5), EXPECTED[2])


def test_a_slow_consumer_is_no_timeout(server):
    with Client(server.address, timeout=1, retries=0) as client:
        results = client.assign_many(PAIRS, YOLOV5)
        first = next(results)
        time.sleep(1.2)
        assert_all_same([first, *results])


def test_no_server_is_a_clear_error():
    address = free_address()
    with pytest.raises(ServiceUnavailable, match=rf"{address} after 3 tries.*labelassign serve"):
        Client(address, retries=2).assign(*PAIRS[2], YOLOV5)


@pytest.mark.parametrize(
    "arguments", [{"address": ""}, {"address": "http://a:1"}, {"timeout": 0}, {"token": "a\n"}]
)
def test_bad_options(arguments):
    with pytest.raises(InvalidInput, match=next(iter(arguments))):
        Client(**arguments)


def test_the_deadline_and_ctrl_c_end_a_call_to_a_frozen_server():
    with running() as server:
        with Client(server.address, timeout=0.5) as hasty, Client(server.address) as patient:
            hasty.assign(*PAIRS[2], YOLOV5), patient.assign(*PAIRS[2], YOLOV5)
            server.process.send_signal(signal.SIGSTOP)
            with pytest.raises(ServiceUnavailable, match="DEADLINE_EXCEEDED"):
                hasty.assign(*PAIRS[1], YOLOV5)

            usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
            with ThreadPoolExecutor() as threads, pytest.raises(KeyboardInterrupt):  # noqa: PT012
                threads.submit(lambda: (time.sleep(0.3), signal.raise_signal(signal.SIGUSR1)))
                patient.assign(*PAIRS[1], YOLOV5)
            signal.signal(signal.SIGUSR1, usual)

            server.process.send_signal(signal.SIGCONT)
            for client in (hasty, patient):  # the late reply is not taken for this one's
                assert_same(client.assign(*PAIRS[4], YOLOV5), EXPECTED[4])


def test_fallback_says_so_once_and_returns_to_the_server(caplog, monkeypatch):
    monkeypatch.setattr(exchange, "PROBE_S", 0.05)
    address = free_address()
    with Client(address, fallback=True) as client:
        assert_all_same(client.assign_many(PAIRS, YOLOV5))
        with pytest.raises(InvalidInput, match="row 0"):
            client.assign([[0, 0, 320, 240, 50, 40]], SHAPES, YOLOV5)
        with running("--listen", address) as server:

            def is_back():
                assert_same(client.assign(*PAIRS[2], YOLOV5), EXPECTED[2])
                return server.metric("labelassign_labels_total")

            wait_until(is_back)
    assert ["computing locally" in record.message for record in caplog.records] == [True]


def test_dead_addresses_do_not_starve_a_live_one(server):
    addresses = ",".join([server.address, *(free_address() for _ in range(9))])
    for fallback in (False, True):
        before = server.metric("labelassign_requests_total")
        with Client(addresses, retries=0, fallback=fallback) as client:
            assert_all_same(client.assign(*pair, YOLOV5) for pair in PAIRS)
        assert server.metric("labelassign_requests_total") - before == len(PAIRS)


def test_a_stream_that_a_restart_ended_costs_no_retry():
    address = free_address()
    with Client(address, retries=0) as client:
        for _ in range(2):
            with running("--listen", address):
                assert_same(client.assign(*PAIRS[2], YOLOV5), EXPECTED[2])


def test_collecting_a_dropped_pipeline_inside_the_pool_is_no_deadlock(server):
    with Client(server.address) as client:
        results = client.assign_many(PAIRS, YOLOV5)
        next(results)
        with client._pool()._lock:
            del results
        assert_same(client.assign(*PAIRS[2], YOLOV5), EXPECTED[2])


def test_a_web_proxy_is_not_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{free_address()}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    with Client(server.address, retries=0) as client:
        assert_same(client.assign(*PAIRS[2], YOLOV5), EXPECTED[2])
    assert subprocess.run([*COMMAND, "health", server.address]).returncode == 0


def test_a_frozen_server_holds_up_neither_cancellation_nor_fallback(monkeypatch):
    async def cancel_some(client):
        calls = (client.assign(*pair, YOLOV5) for pair in PAIRS)
        for work in (asyncio.gather(*calls), collect(client.assign_many(PAIRS, YOLOV5), [])):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(work, 0.2)

    with running() as server:
        server.process.send_signal(signal.SIGSTOP)
        client = AsyncClient(server.address, timeout=200)
        asyncio.run(cancel_some(client))
        wait_until(lambda: not client._pool()._open, 2.5)  # before any try would time out

        monkeypatch.setattr(retries, "PATIENCE_S", 0.1)
        with Client(server.address, timeout=math.inf, fallback=True) as client:
            assert_all_same(client.assign_many(PAIRS, YOLOV5))
