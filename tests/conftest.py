from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from assign_core import assign

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", params=["numba", "torch"])
def any_assign(request):
    """assign() by each route."""
    return partial(assign, backend=request.param)
