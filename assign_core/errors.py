"""The error for bad input, and the one for a part that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


class InvalidInput(ValueError):
    """The input breaks a rule or a limit. The message names the value and its likely cause."""


@contextmanager
def needs(feature: str, extra: str | None = None) -> Iterator[None]:
    """Around an import: say which install brings the missing module."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f"labelassign's {extra!r} extra" if extra else "the full labelassign package"
        raise ModuleNotFoundError(
            f"{feature} needs {error.name}, which comes with {install}", name=error.name
        ) from error
