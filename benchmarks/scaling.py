"""Every Python interface against build_targets, from 1 to 500,000 labels and on unusual heads."""

import asyncio
import tempfile

import numpy as np
import torch

from assign_client import TLS, AsyncClient, Client
from assign_core import Head, assign
from assign_core.training import AssignCollate
from benchmarks import peers
from benchmarks.harness import duration, header, options, race, row, versus
from tests.servers import certificate, running

YOLOV5 = Head.preset("yolov5")
GROWING = np.geomspace((6, 8), (500, 400), 30)
THIRTY = Head(GROWING.reshape(3, 10, 2), (8, 16, 32))
FIVE_LEVELS = Head(GROWING[::2].reshape(5, 3, 2), (4, 8, 16, 32, 64))
# name: (head, image size, labels, range of box sides in pixels)
CASES = {f"N = {n:,}": (YOLOV5, (640, 640), n, (4, 500)) for n in (1, 100, 10_000, 500_000)}
CASES |= {
    "736 x 1312": (YOLOV5, (736, 1312), 1000, (4, 500)),
    "30 anchors": (THIRTY, (640, 640), 1000, (4, 500)),
    "5 levels": (FIVE_LEVELS, (640, 640), 1000, (4, 500)),
    "boxes of 1-6 px": (YOLOV5, (640, 640), 1000, (1, 6)),
    "boxes of 400-600 px": (YOLOV5, (640, 640), 1000, (400, 600)),
}
NAMES = ("NumPy", "torch", "Collate", "Blocking", "Pipelined", "asyncio", "Blocking, TLS")


def targets_for(rng, size, n, sides):
    side = np.exp(rng.uniform(*np.log(sides), (n, 1)) + rng.normal(0, 0.2, (n, 2)))
    ids = np.sort(rng.integers(16, size=n)), rng.integers(80, size=n)
    return np.column_stack([*ids, rng.random((n, 2)), (side / size[::-1]).clip(0, 1)]).astype(
        np.float32
    )


def measure(case, rounds, client, secure, aio):
    head, size, n, sides = case
    rng, count = np.random.default_rng(1), min(32, max(3, 200_000 // n))
    arrays = [targets_for(rng, size, n, sides) for _ in range(count)]
    tensors, shapes = [torch.from_numpy(x) for x in arrays], head.grids(size)
    preds, peer = peers.predictions(head, shapes, 16), peers.build_targets(head)
    images, collate = torch.empty(1).expand(16, 3, *size), AssignCollate(tuple, head)
    pairs = [(targets, shapes) for targets in arrays] * (2 if count > 3 else 1)
    loop = asyncio.new_event_loop()
    calls = [
        lambda i: assign(arrays[i], shapes, head).as_yolov5(),
        lambda i: assign(tensors[i], preds, head).as_yolov5(),
        lambda i: collate((images, tensors[i])),
        lambda i: client.assign(arrays[i], shapes, head).as_yolov5(),
        lambda i: i or sum(len(result.as_yolov5()) for result in client.assign_many(pairs, head)),
        lambda i: loop.run_until_complete(aio.assign(arrays[i], shapes, head)).as_yolov5(),
        lambda i: secure.assign(arrays[i], shapes, head).as_yolov5(),
    ]
    contenders = {"peer": lambda i: peer(preds, tensors[i]), **dict(zip(NAMES, calls, strict=True))}
    times = race(contenders, count, rounds if count > 3 else 2)
    times["Pipelined"] = times["Pipelined"][::count] / len(pairs)
    return duration(np.median(times["peer"])), *(versus(times["peer"], times[x]) for x in NAMES)


def main():
    args = options(__doc__)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        cert, key = certificate(folder, "server")
        with (
            running() as server,
            running("--tls-cert", cert, "--tls-key", key) as secure_server,
            Client(server.address) as client,
            Client(secure_server.address, tls=TLS(ca=cert)) as secure,
        ):
            aio = AsyncClient(server.address)
            header("Case", "Peer", *NAMES)
            for name, case in CASES.items():
                row(name, *measure(case, args.rounds, client, secure, aio))
            asyncio.run(aio.close())


if __name__ == "__main__":
    main()
