"""The records that explain and audit share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class AnchorStep(NamedTuple):
    a: int  # within the level
    size: Sequence[float] | None  # (w, h) in pixels
    score: float  # the rule's own: a ratio, an IoU or a length
    fits: bool
    why: str


class CellStep(NamedTuple):
    group: str
    joins: bool
    gi: int
    gj: int
    why: str


class Miss(NamedTuple):
    """Why a label has no positive."""

    cause: str  # one of a few, to count by
    detail: str
    nearest_anchor: Sequence[float] | None = None  # (w, h) in pixels
    score: float | None = None  # with that anchor


NO_AREA = Miss("no area", "the width or the height is 0")
CROWDED_OUT = Miss("crowded out", "other labels won every slot that it claims")


def size_name(size: Sequence[float]) -> str:
    return "x".join(f"{round(side, 1):g}" for side in size)


def plain(value: Any) -> Any:
    """Records as JSON's types. JSON has no infinity, which is a zero-size label's ratio."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "_asdict"):
        return {name: plain(item) for name, item in value._asdict().items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
