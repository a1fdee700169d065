"""assign: the library's entry point."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeAlias

from assign_core.arrays import is_tensor
from assign_core.checks import DEFAULT_LIMITS, Limits
from assign_core.errors import InvalidInput, needs
from assign_core.head import Head
from assign_core.layout import Layout, layout_for
from assign_core.result import Assignment
from assign_core.rules import ATSS, FCOS, MaxIoU

Backend: TypeAlias = Literal["numba", "torch"]

# These rules exist on the Numba backend alone.
_NUMBA_ONLY: dict[type, str] = {MaxIoU: "numba_max_iou", ATSS: "numba_atss", FCOS: "numba_fcos"}


def assign(
    targets: Any,
    shapes: Any,
    head: Head,
    *,
    batch_size: int | None = None,
    image_size: Any = None,
    backend: Backend | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Assignment:
    """Find the slots that must predict each label.

    targets: (N, 6): image, class, cx, cy, w, h, normalized. The result is NumPy or torch as this
        is, on the same device.
    shapes: for each level (height, width), or its predictions (B, A, H, W, C), or their shape.
    batch_size: if known, an image at or past it is an error. Predictions tell it.
    image_size: (height, width) in pixels; by default the first level's grid times its stride.
    backend: by default "torch" for tensors on an accelerator, else "numba". MaxIoU, ATSS and
        FCOS always run on "numba".

    Raises InvalidInput for input that breaks a rule or a limit.
    """
    layout = layout_for(head, shapes, image_size, batch_size)
    if backend is None:
        backend = "torch" if is_tensor(targets) and not targets.is_cpu else "numba"
    rule: type = type(head.rule)
    return runner(backend, rule)(targets, layout, limits).like(targets)


@cache
def runner(backend: str, rule: type) -> Callable[[Any, Layout, Limits], Assignment]:
    """The backend's function for a rule. Loads, and at first use compiles, the backend."""
    if backend not in ("numba", "torch"):
        raise InvalidInput(f"backend is {backend!r}; it must be 'numba' or 'torch'")
    name = _NUMBA_ONLY.get(rule, f"{backend}_yolo")
    backend = name.partition("_")[0]
    with needs(f"the {backend} backend", "torch" if backend == "torch" else None):
        module = import_module(f"assign_core.backends.{name}")
    return module.run  # type: ignore[no-any-return]
