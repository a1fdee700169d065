"""Several servers, some of which fail."""

import pytest

from assign_client import Client, pool
from tests.failures import in_workers, pipelined, survive, three_servers
from tests.loaders import Remote, check
from tests.servers import free_address, running, wait_until


@pytest.mark.parametrize("load", [pipelined, in_workers])
@pytest.mark.parametrize("size", [600, pytest.param(30_000, marks=pytest.mark.long)])
def test_every_batch_arrives_once_in_order_and_exact(load, size):
    with three_servers() as (servers, stack):
        addresses = ",".join(server.address for server in servers)
        client = stack.enter_context(Client(addresses, timeout=10))
        survive(load(client, size), size, servers, stack)


def test_blocking_calls_spread_over_a_list(server, torch_server):
    before = [each.metric("labelassign_labels_total") for each in (server, torch_server)]
    with Client(f"{server.address}, {free_address()}, {torch_server.address}") as client:
        for seed in range(30):
            check(*Remote(client, 30)[seed])
    for each, labels in zip((server, torch_server), before, strict=True):
        assert each.metric("labelassign_labels_total") - labels >= 10 * 50


@pytest.mark.parametrize("form", ["{},{}", "ipv4:{},{}"])  # the second as a name resolves
def test_a_replica_that_starts_later_gets_work(server, monkeypatch, form):
    monkeypatch.setattr(pool, "RENEW_S", 0.05)
    later = free_address()
    with Client(form.format(server.address, later)) as client:
        data = Remote(client, 1)
        check(*data[0])
        with running("--listen", later) as replica:
            wait_until(lambda: check(*data[0]) or replica.metric("labelassign_labels_total"))


def test_a_dns_name(server):
    with Client(f"dns:///localhost:{server.address.rpartition(':')[2]}") as client:
        check(*Remote(client, 1)[0])
