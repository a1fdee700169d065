"""Failures of the service. Bad input raises `assign_core.InvalidInput`, as in the library."""


class ServiceError(RuntimeError):
    """The service refused or failed the call for a reason other than its input."""


class ServiceUnavailable(ServiceError, ConnectionError):
    """No server answered within the retries and the timeout."""
