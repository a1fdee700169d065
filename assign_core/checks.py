"""The input rules and limits, for the library, the client and the server alike.

The `is_*` predicates run on scalars under Numba and on whole columns elsewhere, so a backend
checks the labels in its own pass, and calls `refuse_targets` only to word the error.
"""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from assign_core.arrays import Array, is_tensor, to_numpy
from assign_core.errors import InvalidInput

MAX_LEVELS = 8
MAX_ANCHORS = 64  # a level
MAX_CELLS = 16_384  # a side
MAX_INDEX = 2**24  # float32 holds every whole number up to here
ROW_BYTES = 48  # of a positive on the wire: six 32-bit indices and six floats

_FLOAT32 = np.dtype(np.float32)
COLUMNS = ("image", "class", "cx", "cy", "w", "h")
# Rounding in label tools and augmentation leaves boxes slightly outside the image.
MIN_CENTRE, MAX_CENTRE, MAX_SIZE = np.float32(-0.01), np.float32(1.01), np.float32(2)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one batch may ask for."""

    max_labels: int = 500_000
    max_reply_bytes: int = 512 * 2**20

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, count(name, value, 2**53))

    @property
    def max_rows(self) -> int:
        return self.max_reply_bytes // ROW_BYTES

    def check_labels(self, count: int) -> None:
        if count > self.max_labels:
            raise InvalidInput(
                f"{count:,} labels are past the limit of {self.max_labels:,} (max_labels); "
                "split the batch"
            )

    def check_rows(self, count: int) -> None:
        """Rows count before collisions are settled, since settling them needs the memory."""
        if count * ROW_BYTES > self.max_reply_bytes:
            raise InvalidInput(
                f"{count:,} rows could make a reply of {count * ROW_BYTES / 2**20:,.1f} MiB, past "
                f"the limit of {self.max_reply_bytes / 2**20:g} MiB (max_reply_bytes); "
                "split the batch"
            )


def number(name: str, value: Any, low: float, high: float) -> float:
    """A setting that must lie in [low, high]."""
    try:
        result = math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not low <= result <= high:
        raise InvalidInput(f"{name} is {value!r}; it must be a number from {low:g} to {high:g}")
    return result


def count(name: str, value: Any, high: int) -> int:
    """A setting that must be a whole number from 1 to `high`."""
    result = number(name, value, -math.inf, math.inf)
    if result > high:
        raise InvalidInput(f"{name} is {result:,.0f}, past the limit of {high:,}")
    if result < 1 or not result.is_integer():
        raise InvalidInput(f"{name} is {value}; it must be a positive whole number")
    return int(result)


DEFAULT_LIMITS = Limits()


def is_index(xp: Any, value: Array, highest: Array) -> Array:
    return (value >= 0) & (value <= highest) & (value == xp.floor(value))


def is_centre(value: Array) -> Array:
    return (value >= MIN_CENTRE) & (value <= MAX_CENTRE)


def is_size(value: Array) -> Array:
    return (value >= 0) & (value <= MAX_SIZE)


def is_valid(xp: Any, label: Any, last_image: Array, last_class: Array) -> Array:
    """Whether each of the six values in `label` is acceptable. NaN fails every comparison."""
    image, cls, cx, cy, w, h = label
    return (
        is_index(xp, image, last_image),
        is_index(xp, cls, last_class),
        is_centre(cx),
        is_centre(cy),
        is_size(w),
        is_size(h),
    )


def has_area(w: Array, h: Array) -> Array:
    """Labels without area get no positive under any rule."""
    return (w > 0) & (h > 0)


def host_targets(targets: Any) -> Array:
    """`targets` as a C-contiguous (N, 6) float32 NumPy array, which may be the caller's own."""
    if is_tensor(targets):
        if targets.element_size() < 4 and targets.is_floating_point():
            targets = targets.float()  # NumPy has no bfloat16
        targets = targets.numpy(force=targets.requires_grad or not targets.is_cpu)
    try:
        given = np.asarray(targets)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"targets must be an (n, 6) array of numbers: {error}") from None
    given = six_columns(given)
    if given.dtype == _FLOAT32:
        return np.ascontiguousarray(given)
    if given.dtype.kind not in "fiu":
        raise InvalidInput(f"targets must hold real numbers, not {given.dtype}")
    with np.errstate(over="ignore"):
        converted = given.astype(np.float32, order="C")
    if (converted[:, :2] != given[:, :2]).any():  # rounding would hide a bad image or class
        refuse_targets(given, None, None)
    return converted


def six_columns(targets: Array) -> Array:
    if targets.ndim == 2 and targets.shape[1] == 6:
        return targets
    if targets.shape == (0,):
        return targets.reshape(0, 6)
    hint = "; is the image column missing?" if targets.shape[-1:] == (5,) else ""
    raise InvalidInput(
        f"targets has shape {tuple(targets.shape)}; it must be (n, 6): {', '.join(COLUMNS)}{hint}"
    )


def last_index(size: int | None) -> int:
    return MAX_INDEX if size is None else size - 1


def valid_values(targets: Array, batch_size: int | None, num_classes: int | None) -> Array:
    """(N, 6) bool: which values of a NumPy array of labels are acceptable."""
    with np.errstate(over="ignore"):
        label = (*targets.T[:2].astype(np.float64), *targets.T[2:].astype(np.float32))
    return np.stack(is_valid(np, label, last_index(batch_size), last_index(num_classes)), axis=1)


def refuse_targets(targets: Array, batch_size: int | None, num_classes: int | None) -> NoReturn:
    """Raise for the first bad value of `targets`, which must have one."""
    targets = to_numpy(targets)
    bad = ~valid_values(targets, batch_size, num_classes)
    row, column = divmod(int(bad.argmax()), 6)
    value = targets[row, column]
    others = int(bad.any(axis=1).sum()) - 1
    raise InvalidInput(
        f"targets row {row}, column {column} ({COLUMNS[column]}) is {value!s}: "
        + cause(column, float(value), batch_size, num_classes)
        + (f" (more bad rows: {others:,})" if others else "")
    )


def cause(column: int, value: float, batch_size: int | None, num_classes: int | None) -> str:
    """Why a value that `valid_values` refused is wrong, and how it probably came about."""
    if not math.isfinite(value):
        return "not a finite number (NaN or infinity); was it divided by a zero image size?"
    if column < 2:
        setting, size = (("batch_size", batch_size), ("num_classes", num_classes))[column]
        if value < 0:
            return "an index cannot be negative; is this a padding row?"
        if not value.is_integer():
            return f"not a whole number; are the columns in the order {', '.join(COLUMNS)}?"
        if value > MAX_INDEX:
            return f"past the limit of 2^24 ({MAX_INDEX:,})"
        return f"{setting} is {size}, so the last is {last_index(size)}; does it count from 1?"
    if column >= 4 and value < 0:
        return "a negative size; were the corners swapped?"
    allowed = "[0, 2]" if column >= 4 else "[-0.01, 1.01]"
    if value > MAX_SIZE:
        return f"outside {allowed}; the values look like pixels, so divide them by the image size"
    return f"outside {allowed}; the centre is off the image, so clip boxes after augmentation"
