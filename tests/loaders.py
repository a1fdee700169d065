"""DataLoaders whose workers call the service. As a program, the fork scenarios."""

import sys
import threading

import numpy as np
from torch.utils.data import DataLoader, Dataset

from assign_client import Client
from assign_core import assign
from tests.support import SHAPES, YOLOV5, random_targets


class Remote(Dataset):
    def __init__(self, client, size):
        self.client, self.size = client, size

    def __len__(self):
        return self.size

    def __getitem__(self, seed):
        return seed, self.client.assign(random_targets(seed, 50), SHAPES, YOLOV5)


def check(seed, result):
    assert np.array_equal(result.buffer, assign(random_targets(seed, 50), SHAPES, YOLOV5).buffer)


def loader(client, size, **options):
    return DataLoader(Remote(client, size), batch_size=None, num_workers=2, timeout=60, **options)


def main(address, method, persistent, epochs, busy_parent):
    stop, calls = threading.Event(), []
    with Client(address, retries=0) as client:  # a retry would hide a broken stream
        data = loader(client, 10, multiprocessing_context=method, persistent_workers=persistent)

        def keep_calling():
            while not stop.wait(0.001):
                calls.append(check(*data.dataset[len(calls)]))

        thread = threading.Thread(target=keep_calling)
        check(*data.dataset[0])
        if busy_parent:
            thread.start()
        try:
            for _ in range(epochs):
                seeds = [seed for seed, result in data if check(seed, result) is None]
                assert seeds == list(range(10))
                check(*data.dataset[0])
        finally:
            stop.set()
        if busy_parent:
            thread.join()
            assert calls


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
