"""One server: start-up, health, metrics, limits, overload and shutdown."""

import json
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from assign_client import Client, ServiceUnavailable
from assign_core import Head, InvalidInput, SizeRatio, assign
from assign_proto import codec
from assign_server.devices import gpu_count
from tests.calls import assign_call, batch_of, channel_to, health, stream_call
from tests.servers import COMMAND, FREE_PORTS, running, wait_until
from tests.support import SHAPES, YOLOV5, assert_same, random_targets

TARGETS = random_targets(0, 100)
EXPECTED = assign(TARGETS, SHAPES, YOLOV5)
MIB = 2**20
RETINANET = Head.preset("retinanet")
WIDE = Head([[(32, 32)] * 64] * 8, [8] * 8, SizeRatio(reach=1))


def failed_start(*flags):
    done = subprocess.run(
        [*COMMAND, "serve", *FREE_PORTS, *flags], capture_output=True, text=True, timeout=120
    )
    assert done.returncode in (1, 2)
    assert "Traceback" not in done.stderr
    return done.stderr


def rss(server):
    return psutil.Process(server.process.pid).memory_info().rss


def test_health_and_the_log_line(server):
    assert health(server.address) == health(server.address, codec.SERVICE) == "SERVING"
    assert server.started["devices"] == {"cpu": "everything"}
    assert subprocess.run([*COMMAND, "health", server.address]).returncode == 0


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_port_in_use_is_an_error(server, workers):
    port = server.address.rpartition(":")[2]
    for address in (server.address, f"localhost:{port}"):
        assert "already in use" in failed_start("--listen", address, "--workers", workers)
    assert "(--metrics)" in failed_start("--metrics", server.metrics_address)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--listen 50051", "HOST:PORT"),
        ("--listen 0.0.0.0:0", "beyond loopback"),
        ("--device tpu", "must be auto"),
        ("--device cuda:0 --backend numba", "needs the torch backend"),
        (f"--device cuda:{gpu_count()}", "the CUDA driver finds"),
        ("--tls-cert a.pem", "both"),
        ("--tls-cert a.pem --tls-key b.pem", "No such file"),
        ("--workers 0", "range"),
    ],
)
def test_bad_settings(flags, message):
    assert message in failed_start(*flags.split())


def test_sigterm_while_the_kernels_compile(tmp_path):
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "serve", *FREE_PORTS], env=cold) as process:
        wait_until(lambda: list(tmp_path.iterdir()))
        process.terminate()
        assert process.wait(10) == 0


def test_a_unix_socket(tmp_path):
    with running("--listen", f"unix:{tmp_path}/s") as server, Client(server.address) as client:
        assert "already in use" in failed_start("--listen", server.address)
        assert_same(client.assign(TARGETS, SHAPES, YOLOV5), EXPECTED)


def test_metrics_and_what_a_cpu_server_loads():
    with running("--device", "auto" if not gpu_count() else "cpu") as server:
        with Client(server.address) as client, channel_to(server) as channel:
            list(client.assign_many([(TARGETS, SHAPES)] * 3, YOLOV5))
            assign_call(channel)(codec.encode_request(batch_of(TARGETS)))
            with pytest.raises(InvalidInput):
                client.assign(TARGETS * 640, SHAPES, YOLOV5)
            assert server.metric("labelassign_open_streams") == 1
        expected = [
            ("requests_total", {"method": "AssignStream", "code": "OK"}, 3),
            ("requests_total", {"method": "AssignStream", "code": "INVALID_ARGUMENT"}, 1),
            ("requests_total", {"method": "Assign"}, 1),
            ("request_duration_seconds_count", {}, 3),
            ("request_duration_seconds_bucket", {"le": "1e-05"}, 0),
            ("requests_in_flight", {}, 0),
            ("labels_total", {}, 400),
            ("unmatched_labels_total", {}, 4 * len(EXPECTED.unmatched)),
            ("positives_total", {"level": "2"}, 4 * EXPECTED.counts.positives[2]),
            ("batches_total", {"device": "cpu"}, 4),
        ]
        assert [
            (n, ls, server.metric(f"labelassign_{n}", **ls)) for n, ls, _ in expected
        ] == expected
        assert 'le="2.5e-05"' in server.page()
        assert not any("torch" in m.path for m in psutil.Process(server.process.pid).memory_maps())
        assert [json.loads(line)["event"] for line in server.log().splitlines()] == ["serving"]


def test_limits_come_from_flags_or_variables():
    with running("--max-reply-mib", 1, env={"LABELASSIGN_MAX_LABELS": "3000"}) as server:
        with Client(server.address) as client:
            for labels, message in [
                (3000, "1 MiB"),
                (3001, "limit of 3,000"),
                (10**5, "max_labels"),
            ]:
                with pytest.raises(InvalidInput, match=message):
                    client.assign(random_targets(0, labels), SHAPES, YOLOV5)
            # Together these pass the limit, and each alone does not.
            head, small = Head([[(32, 32)] * 64], [8]), random_targets(0, 150)
            results = list(client.assign_many([(small, SHAPES[:1])] * 8, head))
        assert server.metric("labelassign_requests_total", code="UNAVAILABLE") > 0
        for result in results:
            assert_same(result, assign(small, SHAPES[:1], head))


def test_requests_past_each_limit_are_refused_under_a_memory_cap():
    crowded = np.tile(np.float32([0, 0, 0.5, 0.5, 0.05, 0.05]), (500_001, 1))
    with running() as server, Client(server.address, retries=0) as client:
        client.assign(crowded[:20_000], SHAPES, YOLOV5)  # starts the threads
        cap = psutil.Process(server.process.pid).memory_info().data + 300 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        for targets, shapes, head, limit in [
            (crowded, SHAPES, YOLOV5, "500,000"),
            (np.tile(crowded, (4, 1)), SHAPES, YOLOV5, "max_labels"),
            (crowded[1:], SHAPES, YOLOV5, "512 MiB"),
            (crowded[1:], SHAPES[:1] * 8, WIDE, "512 MiB"),
        ]:
            with pytest.raises(InvalidInput, match=limit):
                client.assign(targets, shapes, head)


def test_a_large_request_does_not_stall_small_ones_or_health(server, client):
    large = codec.encode_request(batch_of(random_targets(0, 500_000)))
    with channel_to(server) as channel:
        call = assign_call(channel).future(large)
        wait_until(lambda: server.metric("labelassign_requests_in_flight") or call.done())
        # Metrics count a request when its reply is ready, so these overtook its computation.
        before, overtaken = server.metric("labelassign_labels_total"), 0
        while not call.done():
            assert_same(client.assign(TARGETS, SHAPES, YOLOV5), EXPECTED)
            assert health(server.address) == "SERVING"
            overtaken += server.metric("labelassign_labels_total") < before + 500_000
        assert len(call.result()) > 100 * MIB
    assert overtaken >= 2


def test_idle_streams_harm_nobody_up_to_the_limit():
    with running("--max-streams", 201) as server, channel_to(server) as channel:
        silence = threading.Event()
        idle = [stream_call(channel)(iter(silence.wait, True)) for _ in range(200)]
        wait_until(lambda: server.metric("labelassign_open_streams") == 200)
        with Client(server.address, retries=0) as client:
            assert_same(client.assign(TARGETS, SHAPES, YOLOV5), EXPECTED)
            extra = stream_call(channel)(iter(silence.wait, True))
            assert (extra.code(), "max_streams" in extra.details()) == (
                StatusCode.UNAVAILABLE,
                True,
            )
        assert health(server.address) == "SERVING"
        server.process.terminate()
        assert server.process.wait(10) == 0  # half of the drain timeout
        assert {call.code() for call in idle} == {StatusCode.UNAVAILABLE}
        silence.set()


def test_sigterm_finishes_accepted_work():
    large = random_targets(0, 400_000)
    with running("--drain-delay-s", 0.1) as server, channel_to(server) as channel:
        watch = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        call = assign_call(channel).future(codec.encode_request(batch_of(large)))
        wait_until(lambda: server.metric("labelassign_requests_in_flight"))
        server.process.terminate()
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        result = codec.decode_response(call.result(), batch_of(large))
        assert server.process.wait(10) == 0
        assert [json.loads(x)["event"] for x in server.log().splitlines()] == [
            "serving",
            "draining",
        ]
    assert np.array_equal(result.buffer, assign(large, SHAPES, YOLOV5).buffer)


@pytest.mark.parametrize("unary", [False, True])
def test_readers_that_stall_hold_bounded_memory(unary):
    batch = batch_of(random_targets(0, 40_000))  # a reply of 20 MB
    with running("--max-held-mib", 32) as server, ExitStack() as stack:
        idle, calls = rss(server), []
        for _ in range(40):
            channel = stack.enter_context(channel_to(server, ("grpc.http2.bdp_probe", 0)))
            name = "Assign" if unary else "AssignStream"
            message = codec.encode_request(batch) if unary else codec.encode_stream_request([batch])
            calls.append(channel.unary_stream(f"/{codec.SERVICE}/{name}")(message))  # never read
        wait_until(lambda: server.metric("labelassign_requests_total") == 40)
        assert 1 <= server.metric("labelassign_requests_in_flight") <= 4
        assert server.metric("labelassign_overloads_total", limit="max_held_mib") >= 36
        assert rss(server) - idle < 400 * MIB
        with Client(server.address) as client:
            assert_same(client.assign(TARGETS, SHAPES, YOLOV5), EXPECTED)
            retinanet = TARGETS, RETINANET.grids((640, 640)), RETINANET
            assert_same(client.assign(*retinanet), assign(*retinanet))
        with pytest.raises(ServiceUnavailable, match=r"no room .*max_held_mib"):
            Client(server.address, timeout=1).assign(TARGETS, SHAPES[:1] * 8, WIDE)
        assert health(server.address) == "SERVING"
        stack.close()
        wait_until(lambda: server.metric("labelassign_requests_in_flight") == 0)
        with Client(server.address) as client:
            assert len(client.assign(batch.targets, SHAPES, YOLOV5).levels) == 3


@pytest.mark.parametrize("seconds", [2, pytest.param(30, marks=pytest.mark.long)])
def test_twice_the_capacity_gets_only_clean_refusals(seconds):
    head = Head.preset("atss")  # more work for the server than for its clients
    inputs = random_targets(0, 8000), head.grids((640, 640)), head
    batch, expected = batch_of(*inputs), assign(*inputs)
    message = codec.encode_request(batch)
    with running("--max-requests", 32) as server, ThreadPoolExecutor(64) as pool:
        idle, end = rss(server), time.monotonic() + seconds

        def press():
            codes = Counter()
            with channel_to(server) as channel:
                while time.monotonic() < end:
                    call = assign_call(channel).future(message, timeout=60)
                    codes[call.code()] += 1
                    if call.code() is StatusCode.OK:
                        result = codec.decode_response(call.result(), batch)
                        assert np.array_equal(result.buffer, expected.buffer)
                    else:
                        assert "overloaded" in call.details()
            return codes

        clients, peak = [pool.submit(press) for _ in range(64)], 0
        while not all(client.done() for client in clients):
            assert health(server.address) == "SERVING"
            peak = max(peak, rss(server))
        codes = sum((client.result() for client in clients), Counter())
        assert set(codes) == {StatusCode.OK, StatusCode.UNAVAILABLE}
        assert peak - idle < 600 * MIB
        assert len(server.log().splitlines()) <= 2 + seconds // 10 + 1


def test_new_heads_grow_neither_memory_nor_metrics(server, client):
    def new_heads(seeds):
        for seed in seeds:
            client.assign(TARGETS[:2], [(4, 4)], Head([[(10 + seed, 10)] * 16], [8]))
        return rss(server), len(server.page().splitlines())

    memory, lines = new_heads(range(600))
    later_memory, later_lines = new_heads(range(600, 3600))
    assert later_lines == lines
    assert later_memory - memory < 3 * MIB


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_a_million_requests_leave_memory_flat():
    batches = [random_targets(seed, 1 + seed % 40) for seed in range(97)]
    with running() as server, Client(server.address) as client, channel_to(server) as channel:

        def soak(count):
            for i in range(count):
                if i % 20:
                    client.assign(batches[i % 97], SHAPES, YOLOV5)
                else:
                    assign_call(channel)(codec.encode_request(batch_of(batches[i % 97])))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(soak, [10_000] * 4))
            warm, own = rss(server), psutil.Process().memory_info().rss
            list(pool.map(soak, [240_000] * 4))
        assert server.metric("labelassign_requests_total", code="OK") >= 1_000_000
        assert rss(server) < 1.1 * warm
        assert psutil.Process().memory_info().rss < 1.1 * own


def test_several_workers():
    def served(worker):
        return sum(c.status == "ESTABLISHED" for c in worker.net_connections())

    def workers():
        children = psutil.Process(server.process.pid).children()
        return [child for child in children if child.net_connections()]

    with running("--workers", 2) as server, ExitStack() as stack:
        assert "already in use" in failed_start("--listen", server.address, "--workers", "2")
        with Client(server.address, streams=24) as one:
            assert len(list(one.assign_many([(TARGETS, SHAPES)] * 200, YOLOV5))) == 200
            assert [served(worker) > 0 for worker in workers()] == [True, True]
        wait_until(lambda: not any(map(served, workers())))
        clients = [stack.enter_context(Client(server.address)) for _ in range(24)]
        for client in clients:
            client.assign(TARGETS, SHAPES, YOLOV5)
        assert [served(worker) > 0 for worker in workers()] == [True, True]

        victim = workers()[0]
        victim.kill()
        for client in clients:
            assert_same(client.assign(TARGETS, SHAPES, YOLOV5), EXPECTED)
        wait_until(lambda: len(now := workers()) == 2 and victim not in now, 60)
        assert server.metric("labelassign_labels_total") == (200 + 48) * 100
        assert server.metric("labelassign_open_streams") == 24

        last = workers()
        server.process.terminate()
        assert server.process.wait(10) == 0
        assert not any(worker.is_running() for worker in last)


def test_workers_end_with_a_killed_supervisor(tmp_path):
    with running("--workers", 2, env={"TMPDIR": str(tmp_path)}) as server:
        os.kill(server.process.pid, signal.SIGKILL)
        host, port = server.address.split(":")

        def refused():
            with socket.socket() as probe:
                return probe.connect_ex((host, int(port)))

        assert wait_until(refused)
