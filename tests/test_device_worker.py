"""The worker that owns a torch device. On the CPU it runs all the logic that it would on a GPU."""

import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from assign_client import Client
from assign_core import Head, InvalidInput, Limits, assign
from assign_core.backends import numba_yolo, torch_yolo
from assign_proto import codec
from assign_server import devices, selfcheck
from assign_server.admission import Unavailable
from assign_server.batching import DeviceWorker
from assign_server.settings import Settings, StartupError
from tests.calls import assign_call, batch_of, channel_to
from tests.servers import FREE_PORTS, running, wait_until
from tests.support import SHAPES, VECTORS, YOLOV5, assert_same, load_vector, random_targets

CPU = torch.device("cpu")
BATCHES = [batch_of(random_targets(seed, 10 + seed)) for seed in range(8)]
REQUEST = codec.encode_request(BATCHES[0])
RUN_MANY = torch_yolo.run_many


def assert_right(result, batch):
    assert_same(result, numba_yolo.run(batch.targets, batch.layout, Limits()))


class Held:
    """A worker that is busy until `release`, so that what is submitted meanwhile waits."""

    def __init__(self, monkeypatch, fail=lambda batches: None, **settings):
        self.passes, self.broken = [], threading.Event()
        started, self._go = threading.Event(), threading.Event()

        def run_many(batches, *rest):
            if started.is_set():
                self.passes.append(len(batches))
                fail(batches)
            started.set()
            self._go.wait()
            return RUN_MANY(batches, *rest)

        monkeypatch.setattr(torch_yolo, "run_many", run_many)
        self.worker = DeviceWorker(CPU, Settings(**settings), Limits(), 0, self.broken.set)
        self.submit = self.worker.submit
        self.submit(BATCHES[0])
        started.wait()

    def release(self):
        self._go.set()

    def check(self, batches):
        futures = [self.submit(batch) for batch in batches]
        self.release()
        for future, batch in zip(futures, batches, strict=True):
            assert_right(future.result(20), batch)


def test_what_waits_is_merged_into_few_passes(monkeypatch):
    held, targets = Held(monkeypatch), BATCHES[1].targets
    others = [Head.preset("yolov7", rescue=True), Head.preset("yolov4"), Head.preset("yolov4-csp")]
    held.check([batch_of(targets, head.grids((384, 640)), head) for head in others] + BATCHES)
    assert held.passes == [9, 2]  # SizeRatio, then ShapeIoU


def test_a_full_queue_refuses_and_cancelled_work_is_dropped(monkeypatch):
    held = Held(monkeypatch, max_queue=3)
    waiting = [held.submit(batch) for batch in BATCHES[:3]]
    with pytest.raises(Unavailable, match="max_queue"):
        held.submit(BATCHES[3])
    waiting[0].cancel()
    waiting.append(held.submit(BATCHES[3]))
    waiting[1].cancel()
    held.release()
    assert_right(waiting[3].result(20), BATCHES[3])
    assert held.passes == [2]


def test_one_bad_request_fails_alone(monkeypatch):
    held = Held(monkeypatch)
    bad = held.submit(batch_of(BATCHES[0].targets * 640))
    held.check(BATCHES)
    assert isinstance(bad.exception(), InvalidInput)
    assert held.passes == [9]


@pytest.mark.parametrize(("fits", "passes"), [(2, [8, 4, 2, 2, 4, 2, 2]), (0, None)])
def test_out_of_memory_splits_the_pass(monkeypatch, fits, passes):
    def fail(batches):
        if len(batches) > fits:
            raise torch.OutOfMemoryError("injected")

    held = Held(monkeypatch, fail)
    held.check(BATCHES)
    assert held.passes == passes if passes else held.passes.count(1) == 8  # then the CPU kernel
    assert not held.broken.is_set()


def patched(code):
    start = "import torch\nfrom assign_core.backends import torch_yolo as backend\n"
    return sys.executable, "-c", f"{start}{code}\nfrom assign_cli.main import main; main()"


def test_a_broken_device_turns_health_and_ends_the_process():
    command = patched("""
real = backend.run_many
def broken(*args, **keywords):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
def run_many(batches, *rest):
    if len(batches[0][0]) == 10:
        torch.ones = broken
        broken()
    return real(batches, *rest)
backend.run_many = run_many
""")
    with running("--backend", "torch", command=command) as server, channel_to(server) as channel:
        watch = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(watch).status == HealthCheckResponse.SERVING
        assert assign_call(channel).future(REQUEST).code() is StatusCode.UNAVAILABLE
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        assert server.process.wait(10) == 1
        assert "illegal memory access" in server.log()


def test_a_device_that_differs_in_the_last_bit_does_not_serve():
    command = patched("torch.reciprocal = lambda x: (1 / x).nextafter(x * 0)")
    flags = ("serve", *FREE_PORTS, "--device", "cpu", "--backend", "torch")
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "differs from the CPU kernel" in done.stderr


def test_expired_and_cancelled_calls_are_dropped_and_overload_is_retryable():
    flags = ("--backend", "torch", "--batch-wait-ms", 1500, "--max-queue", 3)
    with running(*flags) as server, channel_to(server) as channel:
        call = assign_call(channel)
        expired, cancelled, kept = (call.future(REQUEST, timeout=t) for t in (0.9, 30, 30))
        wait_until(lambda: server.metric("labelassign_queue_depth") == 3)
        assert call.future(REQUEST).code() is StatusCode.UNAVAILABLE
        cancelled.cancel()
        assert_right(codec.decode_response(kept.result(), BATCHES[0]), BATCHES[0])
        assert expired.code() is StatusCode.DEADLINE_EXCEEDED
        assert server.metric("labelassign_pass_requests_sum") == 1
        assert server.metric("labelassign_pass_labels_sum") == 10
        assert server.metric("labelassign_queue_wait_seconds_sum") > 0.5
        assert server.metric("labelassign_compute_seconds_count") == 1
        assert server.metric("labelassign_batches_total", device="torch-cpu") == 1
        assert server.metric("labelassign_batches_total", device="cpu") == 0
        assert server.metric("labelassign_requests_in_flight") == 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_concurrent_mixed_requests(device):
    def one(job):
        path, options = job
        vector, head = load_vector(path)
        inputs = vector["targets"], vector["shapes"], head.replace(**options)
        size = {"image_size": vector["image_size"]}
        assert_same(client.assign(*inputs, **size), assign(*inputs, **size))

    variants = [{}, {"rescue": True}, {"collisions": "best_fit"}] * (1 + 30 // len(VECTORS))
    jobs = [(path, options) for path in VECTORS for options in variants]
    with running("--backend", "torch", "--device", device, "--batch-wait-ms", 5) as server:
        with Client(server.address) as client, ThreadPoolExecutor(16) as threads:
            list(threads.map(one, jobs))
            head = Head.preset("fcos")
            inputs = BATCHES[0].targets, head.grids((640, 640)), head
            assert_same(client.assign(*inputs), assign(*inputs))
        name = "torch-cpu" if device == "cpu" else device
        assert server.started["devices"][name] == "the YOLO rules"
        assert server.metric("labelassign_batches_total", device=name) == len(jobs)
        assert server.metric("labelassign_batches_total", device="cpu") == 1
        assert server.metric("labelassign_pass_requests_count") < len(jobs)
        assert (server.metric("labelassign_gpu_memory_bytes") > 0) == (device != "cpu")


@pytest.mark.parametrize(("wins_from", "least"), [(0, 9_000), (20_000, 576_000), (1e9, math.inf)])
def test_auto_gives_a_device_only_the_sizes_at_which_it_wins(monkeypatch, wins_from, least):
    def pretend(slow_when):
        def work(first, *_):
            labels = len(first[0][0] if isinstance(first, list) else first)
            time.sleep(0.02 * slow_when(labels))

        return work

    monkeypatch.setattr(torch_yolo, "run_many", pretend(lambda n: n < wins_from))
    monkeypatch.setattr(numba_yolo, "run", pretend(lambda n: n >= wins_from))
    assert selfcheck.break_even(CPU) == least
    worker = DeviceWorker(CPU, Settings(), Limits(), least, print)
    assert not worker.takes(BATCHES[0])
    assert worker.takes(batch_of(random_targets(0, 64_000), SHAPES, YOLOV5)) == (least < math.inf)


def test_a_gpu_that_torch_cannot_use_is_skipped_by_auto_and_an_error_if_asked_for():
    missing = f"cuda:{devices.gpu_count()}"
    assert devices.worthwhile([missing], Settings()) == {}
    asked = Settings(device=missing)
    with pytest.raises(StartupError, match=f"cannot use {missing}"):
        selfcheck.start_devices(devices.worthwhile([missing], asked), asked, Limits(), print)


@pytest.mark.parametrize(
    ("gpus", "has_torch", "settings", "expected"),
    [
        (0, True, {}, [[]]),
        (0, True, {"backend": "torch", "workers": 2}, [["cpu"], ["cpu"]]),
        (2, True, {}, [["cuda:0", "cuda:1"]]),
        (2, True, {"workers": 3}, [["cuda:0"], ["cuda:1"], []]),
        (2, True, {"device": "cuda:1"}, [["cuda:1"]]),
        (2, True, {"device": "cpu"}, [[]]),
        (2, True, {"backend": "numba"}, [[]]),
        (2, False, {}, [[]]),
        (2, False, {"device": "cuda"}, "needs torch"),
        (0, True, {"device": "cuda"}, "finds no GPU"),
        (2, True, {"device": "cuda:2"}, "finds 2 GPU"),
        (1, True, {"device": "cuda", "workers": 2}, "more than the 1"),
    ],
)
def test_which_worker_owns_which_device(monkeypatch, gpus, has_torch, settings, expected):
    monkeypatch.setattr(devices, "gpu_count", lambda: gpus)
    monkeypatch.setattr(devices, "find_spec", lambda _: has_torch or None)
    if isinstance(expected, str):
        with pytest.raises(StartupError, match=expected):
            devices.devices_by_worker(Settings(**settings))
    else:
        assert devices.devices_by_worker(Settings(**settings)) == expected
