"""The Python client of the labelassign service. It imports neither torch nor Numba."""

from assign_client.client import AsyncClient, Client
from assign_client.errors import ServiceError, ServiceUnavailable
from assign_client.options import TLS

__all__ = ["TLS", "AsyncClient", "Client", "ServiceError", "ServiceUnavailable"]
