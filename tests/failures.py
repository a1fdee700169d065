"""Three servers under load, while one is killed, one drained and one frozen."""

import signal
from contextlib import ExitStack, contextmanager

from tests.loaders import check, loader
from tests.servers import running, wait_until
from tests.support import SHAPES, YOLOV5, random_targets


@contextmanager
def three_servers():
    with ExitStack() as stack:
        yield [stack.enter_context(running()) for _ in range(3)], stack


def pipelined(client, size):
    pairs = ((random_targets(seed, 50), SHAPES) for seed in range(size))
    return enumerate(client.assign_many(pairs, YOLOV5))


def in_workers(client, size):
    return loader(client, size)


def survive(results, size, servers, stack):
    """Check `size` results. The killed server comes back, and must carry the end alone."""
    killed, drained, frozen = servers
    seeds = []
    for seed, result in results:
        check(seed, result)
        seeds.append(seed)
        if seed == size // 5:
            assert sum(bool(server.metric("labelassign_labels_total")) for server in servers) >= 2
            killed.process.kill()
        elif seed == 2 * size // 5:
            drained.process.terminate()
        elif seed == 3 * size // 5:
            ports = "--listen", killed.address, "--metrics", killed.metrics_address
            revived = stack.enter_context(running(*ports))
            frozen.process.send_signal(signal.SIGSTOP)
    assert seeds == list(range(size))
    assert drained.process.wait(10) == 0
    assert wait_until(lambda: revived.metric("labelassign_labels_total"))
