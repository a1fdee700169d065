"""How this package uses Numba: serial, so it survives fork and threads, and with no fastmath."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from assign_core import checks

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache notices changes to a kernel's own file, but not to the rules that it calls.
_CORE = Path(__file__).parents[1]
_PATTERNS = ("checks.py", "collisions.py", "result.py", "rules/*.py", "backends/*.py")
_SOURCES = sorted(path for pattern in _PATTERNS for path in _CORE.glob(pattern))
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def array(dtype: str, dimensions: int, *, readonly: bool = False) -> Any:
    """The type of a C-contiguous array. A read-only parameter takes writable arrays too."""
    return numba.types.Array(getattr(numba, dtype), dimensions, "C", readonly=readonly)


def helper(function: Function) -> Function:
    """Let kernels call a plain function, which stays callable from Python."""
    return cast(Function, register_jitable(error_model="numpy", forceinline=True)(function))


def kernel(*parameters: Any) -> Callable[[Function], Function]:
    """Compile now for these parameter types, or load from the disk cache."""

    def compiled(function: Function) -> Function:
        function.__qualname__ += f"_{_DIGEST:08x}"  # names the cache file
        dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
        with suppress(RuntimeError):  # nowhere to write a cache: each process compiles
            dispatcher.enable_caching()
        dispatcher.compile(parameters)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return compiled


for _check in (checks.is_index, checks.is_centre, checks.is_size, checks.is_valid, checks.has_area):
    helper(_check)


@helper
def all_valid(labels: Any, last_image: float, last_class: float) -> bool:
    """Whether every label passes the input rules. labels: (6, N) float32."""
    valid = True
    for i in range(labels.shape[1]):
        label = labels[0, i], labels[1, i], labels[2, i], labels[3, i], labels[4, i], labels[5, i]
        image, cls, cx, cy, w, h = checks.is_valid(np, label, last_image, last_class)
        valid &= image & cls & cx & cy & w & h
    return valid


@intrinsic  # type: ignore[untyped-decorator]
def popcount(_context: Any, _bits: Any) -> Any:
    """In a kernel: the number of set bits in a uint64."""
    return numba.int64(numba.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])
