"""Columns of numbers as text. Each distinct value is formatted once, not once a row."""

from collections.abc import Callable, Iterable

import numpy as np

from assign_core.arrays import Array

_DECIMALS = np.array([f".{i:04}" for i in range(10_000)], "S")


def texts(values: Iterable[str]) -> Array:
    return np.array([value.encode() for value in values], "S")


def whole(values: Array, form: Callable[[int], str]) -> Array:
    low, high = int(values.min()), int(values.max())
    if high - low < len(values):
        return texts(map(form, range(low, high + 1)))[values - low]
    return texts(map(form, values.tolist()))


def decimal(values: Array) -> list[Array]:
    """Two columns that together read as the format " {:9.4f}"."""
    units, rest = np.divmod(np.rint(np.abs(values, dtype=float) * 1e4).astype(np.int64), 10_000)
    signed = 2 * units + np.signbit(values)  # -0.5 needs its sign too
    return [whole(signed, lambda n: f" {'-' * (n % 2) + str(n // 2):>4}"), _DECIMALS[rest]]


def joined(columns: list[Array]) -> str:
    """A line for each row. NumPy pads the shorter texts of a column with NULs."""
    ends = np.full(len(columns[0]), b"\n")
    return np.rec.fromarrays([*columns, ends]).tobytes().replace(b"\0", b"").decode()
