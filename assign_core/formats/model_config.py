"""A head from a model's config file, and what the readers of such files share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from assign_core.errors import InvalidInput
from assign_core.formats.files import checked_text
from assign_core.head import Sizes

File: TypeAlias = str | os.PathLike[str]

GIVE_STRIDES = "so the strides cannot be derived; pass strides=, or use Head.from_model"


@contextmanager
def opened(path: File) -> Iterator[str]:
    """The file's text. An InvalidInput from the block gets the file's name."""
    try:
        text = checked_text(os.fspath(path)).replace("\xa0", " ")  # as pasted from a web page
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    try:
        yield text
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def pairs(numbers: Sequence[float], name: str) -> Sizes:
    if not numbers or len(numbers) % 2:
        raise InvalidInput(f"{name} has {len(numbers)} numbers; it must be width, height pairs")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def opposed(levels: Sequence[Sizes], strides: Sequence[float]) -> bool:
    """Whether, from the first level to the last, anchors and strides grow in opposite ways."""
    if len(levels) != len(strides):
        raise InvalidInput(
            f"there are anchors for {len(levels)} levels, but {len(strides)} strides"
        )
    first, last = (np.prod(levels[i], axis=1).mean() for i in (0, -1))
    return bool((last - first) * (strides[-1] - strides[0]) < 0)


def finest_first(strides: Sequence[float]) -> list[int]:
    return sorted(range(len(strides)), key=strides.__getitem__)


def earlier(scales: Sequence[float], reference: int, name: str) -> float:
    """The stride of a layer, by its index or, if negative, by counting back from the next one."""
    if not -len(scales) <= reference < len(scales):
        raise InvalidInput(f"{name} reads layer {reference}, which does not come before it")
    return scales[reference]


def joined(scales: Sequence[float], name: str) -> float:
    """The stride of a layer that joins others."""
    if len(set(scales)) != 1:
        raise InvalidInput(f"{name} joins layers of strides {list(scales)}, {GIVE_STRIDES}")
    return scales[0]
