"""The few places where NumPy arrays and torch tensors differ. Never imports torch itself."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a torch tensor; inside a Numba kernel, also one element of either."""

_F32 = np.dtype(np.float32)


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:  # torch's own check is slow to say no
        return False
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def namespace(array: Array) -> ModuleType:
    """The module, numpy or torch, whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(array: Array) -> Array:
    return array.numpy(force=True) if is_tensor(array) else array


def to_tensor(array: Array) -> Array:
    """Shares the memory of a NumPy array. torch must have been imported."""
    if not isinstance(array, np.ndarray):
        return array
    tensor = sys.modules["torch"].from_numpy(array)
    # NumPy gives an empty array a stride of 0, which torch will not view as another type.
    return tensor if array.size else tensor.new_empty(array.shape)


def like(array: Array, model: object) -> Array:
    """`array` as a tensor on the device of `model` if that is a tensor, else as NumPy."""
    if type(model) is type(array) is np.ndarray:
        return array
    if not is_tensor(model):
        return to_numpy(array)
    tensor: Array = model
    array = to_tensor(array)
    return array if tensor.is_cpu and array.is_cpu else array.to(tensor.device)


def split(array: Array, sizes: list[int]) -> Sequence[Array]:
    """Consecutive views along the first axis, which `sizes` must add up to."""
    if type(array) is not np.ndarray:
        # "Unsafe" views skip autograd's bookkeeping, which results have no need of.
        return array.unsafe_split_with_sizes(sizes)  # type: ignore[no-any-return]
    parts, start = [], 0
    for size in sizes:  # np.split takes ten times as long
        parts.append(array[start : (start := start + size)])
    return parts


def as_boxes(words: Array, start: int, m: int) -> tuple[Array, Array]:
    """Views of a whole int64 buffer from word `start` on, as (m, 4) and then (m, 2) float32."""
    if type(words) is np.ndarray:
        first, second = 8 * start, 8 * start + 16 * m
        return np.ndarray((m, 4), _F32, words, first), np.ndarray((m, 2), _F32, words, second)
    view, first = words.view(sys.modules["torch"].float32).as_strided, 2 * start
    return view((m, 4), (4, 1), first), view((m, 2), (2, 1), first + 4 * m)
