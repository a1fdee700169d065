"""plot: one image's assignment, with a panel for each level."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from assign_core.analysis.batches import ImageSize, Rows, assign_dataset, level_names
from assign_core.analysis.steps import size_name
from assign_core.analysis.summary import printable
from assign_core.arrays import Array
from assign_core.errors import InvalidInput, needs
from assign_core.formats.dataset import Dataset, counted
from assign_core.formats.files import stem
from assign_core.head import Head
from assign_core.rules import YoloRule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers tell apart, and four more.
PALETTE = (
    *("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"),
    *("#7a5195", "#8c6d31", "#444444", "#9acd32"),
)
CENTRE, NEIGHBOUR, IGNORED, UNMATCHED = "#f07c00", "#ffd54a", "#b8b8d0", "#e0002a"
ON_LEVEL, ELSEWHERE = "#10141a", "#77808c"
DASHES = (0, (3, 1.5))
MAKER = "labelassign plot"  # in each file's metadata
CROWDED = 40  # labels; past this, panels grow and lines get thinner


def plot(dataset: Dataset, head: Head, image_size: ImageSize = 640, *, image: int = 0) -> "Figure":
    """A matplotlib figure for `dataset.images[image]`, over the picture if there is one."""
    with needs("plot", "plot"):
        from matplotlib.figure import Figure

    dataset = dataset.only(image)
    rows = assign_dataset(dataset, head, image_size)
    size = np.array(rows.layout.image_size[::-1])
    extent = dataset.extents(rows.layout.image_size)[0] * size
    low, high = (size - extent) / 2, (size + extent) / 2
    picture = _picture(dataset.pictures[0]) if dataset.pictures else None

    levels, crowded = len(rows.levels), len(rows.targets) > CROWDED
    aspect = float(np.clip(extent[1] / extent[0], 0.25, 1.5))
    columns = 1 if crowded and aspect < 0.8 else 2 if levels == 4 else min(levels, 3)
    lines, inches = -(-levels // columns), 12 if columns == 1 else 8 if crowded else 5.4
    inches = inches if crowded or levels > 1 else 8
    figure = Figure((columns * inches, lines * (inches * aspect + 0.65) + 0.7), 130)
    figure.set_layout_engine("constrained")
    for level in range(levels):
        axes = figure.add_subplot(lines, columns, level + 1)
        if picture is not None:
            axes.imshow(picture, extent=(low[0], high[0], high[1], low[1]), alpha=0.55)
        _panel(axes, rows, level, 0.7 if crowded else 1.3)
        axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[], aspect=1)
    title = (
        f"{printable(dataset.images[0]):.80}: {counted(len(rows.targets), 'label')}, "
        f"{len(rows.unmatched)} unmatched, input {size[1]} x {size[0]}"
    )
    figure.suptitle(title, fontweight="bold", parse_math=False)
    _key(figure, rows)
    return figure


def save(figure: "Figure", path: Path) -> None:
    """As PNG or SVG, by the suffix. It replaces only its own, so never a data set's image."""
    if path.exists():
        with path.open("rb") as file:
            if MAKER.encode() not in file.read(2048):
                raise InvalidInput(f"{path} exists, and is not a picture that labelassign drew")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a file name in another script
        figure.savefig(path, metadata={"Creator": MAKER})


def file_names(dataset: Dataset) -> list[str]:
    """For each image, a name that no other has, and that is not the image file's own."""
    names = [re.sub(r"[^\w.-]", "_", stem(image))[:200] for image in dataset.images]
    uses = Counter(map(str.casefold, names))
    return [
        f"{name}-assignment" + (f"-{i}" if uses[name.casefold()] > 1 else "")
        for i, name in enumerate(names)
    ]


def _picture(path: str) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            image.thumbnail((1600, 1600))
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidInput(f"{path} cannot be read: {error}") from None


def _boxes(axes: Any, centres: Array, sizes: Array, **style: Any) -> None:
    from matplotlib.collections import PolyCollection

    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
    outlines = centres[:, None] + np.broadcast_to(sizes, centres.shape)[:, None] * corners
    axes.add_collection(PolyCollection(list(outlines), **{"facecolors": "none", **style}))


def _panel(axes: Any, rows: Rows, k: int, line: float) -> None:
    from matplotlib.lines import Line2D

    layout, level, ignored = rows.layout, rows.levels[k], rows.ignored[k]
    (height, width), (grid_h, grid_w) = layout.image_size, layout.shapes[k]
    if isinstance(layout.head.rule, YoloRule):
        step, origin = np.array([width / grid_w, height / grid_h]), np.zeros(2)
        own = np.floor(rows.targets[:, 2:4] * np.array([grid_w, grid_h], np.float32))
    else:  # a cell is drawn around the point where its anchors sit, which may be its corner
        step = layout.spacings[k]
        origin = (layout.head.anchor_offset - 0.5) * step
        own = np.ceil((rows.targets[:, 2:4] * (width, height) - origin) / step) - 1
    grid = {"colors": ON_LEVEL, "linewidths": 0.35, "alpha": 0.2}
    axes.vlines(origin[0] + np.arange(grid_w + 1) * step[0], 0, height, **grid)
    axes.hlines(origin[1] + np.arange(grid_h + 1) * step[1], 0, width, **grid)

    cells = np.column_stack([level.gi, level.gj])
    is_centre = (cells == own.clip(0, (grid_w - 1, grid_h - 1))[level.src]).all(axis=1)
    for members, colour in (
        (np.column_stack([ignored.gi, ignored.gj]), IGNORED),
        (cells[~is_centre], NEIGHBOUR),
        (cells[is_centre], CENTRE),
    ):
        middles = origin + (np.unique(members, axis=0) + 0.5) * step
        _boxes(axes, middles, step, facecolors=colour, linewidths=0, alpha=0.85)

    # An anchor is drawn once a label and on its centre, where the two shapes compare best.
    centres, sizes = np.hsplit(rows.targets[:, 2:] * (width, height, width, height), 2)
    handles = []
    for a, size in enumerate(layout.head.anchors[k] if layout.head.anchors else ()):
        colour, matched = PALETTE[a % len(PALETTE)], np.unique(level.src[level.a == a])
        if len(matched):
            style = {"edgecolors": colour, "linewidths": line, "linestyles": [DASHES]}
            _boxes(axes, centres[matched], np.array(size), **style)
            handles.append(Line2D([], [], color=colour, ls=DASHES, label=size_name(size)))

    here, lost = np.unique(level.src), rows.unmatched
    elsewhere = np.setdiff1d(np.arange(len(centres)), np.append(here, lost))
    _boxes(axes, centres[elsewhere], sizes[elsewhere], edgecolors=ELSEWHERE, linewidths=line / 2)
    _boxes(axes, centres[here], sizes[here], edgecolors=ON_LEVEL, linewidths=line)
    axes.scatter(*centres[here].T, s=5 * line**2, color=ON_LEVEL, linewidths=0, zorder=3)
    _boxes(axes, centres[lost], sizes[lost], edgecolors=UNMATCHED, linewidths=line)
    # Most unmatched labels are too small to see, so each gets a ring too.
    ring = {"facecolors": "none", "edgecolors": UNMATCHED, "linewidths": line * 0.8, "zorder": 3}
    axes.scatter(*centres[lost].T, s=85 * line**2, **ring)

    axes.set_title(
        f"{level_names(layout.head)[k]}, {grid_h} x {grid_w} cells: "
        f"{counted(len(level.b), 'positive')} for {counted(len(here), 'label')}",
        fontsize=11,
    )
    if handles:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 0.1}
        axes.legend(
            handles=handles,
            ncols=5,
            frameon=False,
            fontsize=8.5,
            columnspacing=1.2,
            handletextpad=0.3,
            handlelength=1.5,
            **below,
        )


def _key(figure: "Figure", rows: Rows) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles = [
        Patch(color=CENTRE, label="centre cell"),
        Patch(color=NEIGHBOUR, label="neighbour cell"),
        Patch(fill=False, edgecolor=ON_LEVEL, linewidth=1.3, label="label on this level"),
        Patch(fill=False, edgecolor=ELSEWHERE, linewidth=0.7, label="on other levels"),
        Line2D([], [], color=UNMATCHED, marker="o", ms=9, mfc="none", ls="", label="unmatched"),
    ]
    if any(len(slots.b) for slots in rows.ignored):
        handles.insert(2, Patch(color=IGNORED, label="ignored cell"))
    if rows.layout.head.anchors:
        handles.append(Line2D([], [], color=ON_LEVEL, ls=DASHES, label="matched anchor"))
    columns = len(handles) if figure.get_figwidth() > 10 else 4
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
