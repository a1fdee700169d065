from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from assign_client import Client
from assign_core import assign
from tests.servers import running

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def server():
    with running() as server:
        yield server


@pytest.fixture(scope="session")
def torch_server():
    with running("--backend", "torch") as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture(scope="session", params=["numba", "torch", "grpc", "grpc-torch"])
def any_assign(request):
    """assign() by each route."""
    if request.param in ("numba", "torch"):
        yield partial(assign, backend=request.param)
        return
    server = request.getfixturevalue("server" if request.param == "grpc" else "torch_server")
    with Client(server.address) as client:
        yield client.assign


@pytest.fixture
def root(tmp_path):
    """A folder deep enough that no other test's data.yaml is near."""
    return tmp_path / "set"
