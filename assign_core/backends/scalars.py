"""The `xp` that kernels hand to the rules. Its inputs are checked, so it need not mind NaN.

NumPy's own maximum and minimum do, which keeps Numba from vectorizing the loops around them.
"""

from numpy import floor, reciprocal

from assign_core.backends.jit import helper

__all__ = ["floor", "maximum", "minimum", "reciprocal"]


@helper
def maximum(a: float, b: float) -> float:
    return a if a > b else b


@helper
def minimum(a: float, b: float) -> float:
    return a if a < b else b
