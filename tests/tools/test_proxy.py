"""Failover through HAProxy, which answers pings on behalf of a frozen server."""

import pytest

from assign_client import Client
from tests.failures import in_workers, pipelined, survive, three_servers
from tests.servers import free_address
from tests.tools.programs import background

CONFIG = """
defaults
    mode http
    timeout connect 1s
    timeout client 1m
    timeout server 1m
    timeout check 1s
    option redispatch
listen labelassign
    bind {front} proto h2
    balance roundrobin
    option httpchk GET /metrics
"""


@pytest.mark.parametrize("load", [pipelined, in_workers])
@pytest.mark.parametrize("size", [600, pytest.param(30_000, marks=pytest.mark.long)])
def test_every_batch_arrives_once_in_order_and_exact(tmp_path, load, size):
    front, config = free_address(), tmp_path / "haproxy.cfg"
    with three_servers() as (servers, stack):
        backends = "".join(
            f"    server s{i} {server.address} proto h2 check inter 500 fall 2 rise 1 "
            f"check-proto h1 port {server.metrics_address.split(':')[1]}\n"
            for i, server in enumerate(servers)
        )
        config.write_text(CONFIG.format(front=front) + backends)
        stack.enter_context(background("haproxy", "-db", "-q", "-f", config))
        client = stack.enter_context(Client(front))
        survive(load(client, size), size, servers, stack)
