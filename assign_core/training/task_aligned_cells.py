"""Lists the anchors inside each label's box, without touching the others.

On one level they are a window of the grid. Windows are cut into tiles of equal length, so all
pairs of label and anchor form one (lanes, T) matrix, with a single label to a column.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from assign_core.arrays import Array
from assign_core.checks import MAX_LEVELS
from assign_core.errors import InvalidInput


class Grids(NamedTuple):
    """The levels behind a list of anchor centres."""

    axes: Tensor  # (2, L, longest side): x of the columns and y of the rows, padded with infinity
    start: Tensor  # (L, 1): the level's first anchor
    width: Tensor  # (L, 1)
    anchors: int


def find_grids(centres: Tensor) -> Grids:
    """Costs one host sync. Keeps the given values, which half precision may have rounded."""
    return _grids(centres.float().numpy(force=True).tobytes(), centres.device)


@lru_cache(32)  # multi-scale training goes round some twenty sizes
def _grids(centres: bytes, device: torch.device) -> Grids:
    rest = points = np.frombuffer(centres, np.float32).reshape(-1, 2)
    levels: list[tuple[Array, Array]] = []
    starts = []
    while len(rest):
        if len(levels) == MAX_LEVELS or not np.isfinite(rest).all():
            raise InvalidInput(
                f"anc_points are not the finite (x, y) centres of at most {MAX_LEVELS} grids, "
                "level by level and row by row; are x and y swapped?"
            )
        starts.append(len(points) - len(rest))
        levels.append(level := _first_level(rest))
        rest = rest[len(level[0]) * len(level[1]) :]
    axes = np.full((2, len(levels), max(len(v) for level in levels for v in level)), np.inf, "f4")
    for i, (xs, ys) in enumerate(levels):
        axes[0, i, : len(xs)], axes[1, i, : len(ys)] = xs, ys
    start, width = torch.tensor([starts, [len(xs) for xs, _ in levels]], device=device)[..., None]
    return Grids(torch.from_numpy(axes).to(device), start, width, len(points))


def _first_level(points: Array) -> tuple[Array, Array]:
    """(xs, ys) of the largest row-major grid that `points` begins with."""

    def leading(flags: Array) -> int:
        return int(np.append(flags, False).argmin())

    x, y = points.T
    width = leading((y == y[0]) & (np.diff(x, prepend=x[0]) >= 0))
    x, y = (v[: len(v) // width * width].reshape(-1, width) for v in (x, y))
    in_step = ((x == x[0]) & (y == y[:, :1])).all(1)
    return x[0], y[: leading(in_step & (np.diff(y[:, 0], prepend=y[0, 0]) >= 0)), 0]


class Windows(NamedTuple):
    """Where the centres strictly inside N boxes lie: (N, L) each."""

    first: Tensor  # slot of the top left cell: image * A + anchor
    width: Tensor
    cells: Tensor
    skip: Tensor  # slots between the end of one row and the start of the next

    def tile_counts(self, lanes: int) -> Tensor:
        return (self.cells.flatten() + (lanes - 1)) // lanes


def find_windows(grids: Grids, image: Tensor, low: Tensor, high: Tensor) -> Windows:
    """image: (N,). low, high: (2, N), the x and y of the boxes' corners."""
    shape = (2, len(grids.start), -1)
    begin = torch.searchsorted(grids.axes, low[:, None].expand(shape).contiguous(), right=True)
    end = torch.searchsorted(grids.axes, high[:, None].expand(shape).contiguous())
    width, height = (end - begin).clamp_(min=0)  # (L, N)
    first = image * grids.anchors + grids.start + begin[1] * grids.width + begin[0]
    columns = torch.stack([first, width, width * height, grids.width - width])
    return Windows(*columns.transpose(1, 2).contiguous())


class Tiles(NamedTuple):
    """T runs of cells, ordered by label and then by anchor: (T,) each."""

    label: Tensor
    first: Tensor  # as in Windows
    # The rest are float32, which holds them exactly and divides much faster than integers do.
    offset: Tensor  # of lane 0, in cells from the window's first
    last: Tensor  # offset of the window's last cell
    width: Tensor
    skip: Tensor

    def select(self, tiles: slice | Tensor) -> "Tiles":
        return Tiles(*(column[tiles] for column in self))

    def slots(self, lane: Tensor) -> Tensor:
        """image * A + anchor. Lanes past a window's end repeat its last cell."""
        offset = (self.offset + lane).clamp_(max=self.last)
        row = (offset / self.width).floor_()
        return offset.addcmul_(row, self.skip).long().add_(self.first)

    def holds(self, lane: Tensor) -> Tensor:
        """1 where `slots` is no repeat, else 0."""
        return (self.last - self.offset + 1 - lane).clamp_(0, 1)


def cut(windows: Windows, lanes: int, counts: Tensor, total: int) -> Tiles:
    """counts: `windows.tile_counts(lanes)`. total: their sum."""
    window = torch.repeat_interleave(counts, output_size=total)
    before = counts.cumsum(0) - counts
    offset = (torch.arange(total, device=counts.device) - before.index_select(0, window)) * lanes
    sizes = torch.stack([windows.cells - 1, windows.width, windows.skip]).flatten(1).float()
    label, first = window // windows.first.shape[1], windows.first.take(window)
    return Tiles(label, first, offset.float(), *sizes.gather(1, window.expand(3, -1)))
