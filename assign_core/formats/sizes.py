"""Image sizes that the annotations lack: from a CSV file, or from the images' headers."""

import csv
import math
import os
import re
import warnings
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from assign_core.errors import InvalidInput
from assign_core.formats.dataset import Dataset, Problem, Progress, counted
from assign_core.formats.files import NOT_UTF8, checked_text, stem

THOUSANDS = re.compile(r"(\d{1,2})[.,'\s](\d{3})(?:[.,]0+)?")
# What a heading may hold, the surest first.
HEADINGS = (
    ("file|path", "(image|img) ?name|^name$", "image|img", "name"),
    (r"(image|img) ?w(idth)?\b", "^width$", "width", r"\bw\b"),
    (r"(image|img) ?h(eight)?\b", "^height$", "height", r"\bh\b"),
)


def pixels(value: Any) -> float:
    """The side of an image; NaN for anything but a positive whole number."""
    return _pixels(str(value))


@lru_cache(4096)  # a data set has few different sides
def _pixels(text: str) -> float:
    text = text.strip().removesuffix("px").strip()
    if match := THOUSANDS.fullmatch(text):
        # Pixels are whole, so 1.920 is 1920. Only 10.000 to 99.000 are plausible both ways.
        text = "nan" if re.fullmatch(r"\d\d[.,]000", text) else match[1] + match[2]
    try:
        side = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return side if side >= 1 and side.is_integer() else math.nan


def from_table(dataset: Dataset, path: Path, *, lists_images: bool) -> None:
    """Fill in unknown sizes from rows of image, width, height.

    With `lists_images`, a table that covers every label file also adds the images without one.
    """
    names, sizes = _read_table(path, dataset.problems)
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        exact[stem(name)].append(row)
    stems = list(map(stem, dataset.images))
    for name in exact.keys() - stems:
        loose[_loosely(name)] += exact[name]
    picks = []
    for i, image in enumerate(dataset.images):
        rows = exact.get(stems[i]) or sorted(loose.get(_loosely(stems[i]), []))
        if len(rows) > 1:  # the same name in several splits: the most folders in common decide
            ours = _folders(os.path.dirname(dataset.files[i]) + "/" + image)
            common = {row: len(ours & _folders(names[row])) for row in rows}
            rows = [row for row in rows if common[row] == max(common.values())]
            if len(np.unique(sizes[rows], axis=0)) > 1:
                raise InvalidInput(f"{path} gives {image} several sizes; add the images' folders")
        picks.append(rows[0] if rows else -1)
    chosen = np.array(picks)
    found = chosen >= 0
    if not found.any():
        raise InvalidInput(
            f"{path} names none of the images: it starts with {names[0]!r:.80}, "
            f"and they with {dataset.images[0]!r:.80}"
        )
    unknown = found & np.isnan(dataset.sizes).any(axis=1)
    dataset.sizes[unknown] = sizes[chosen[unknown]]

    unused = np.delete(np.arange(len(names)), chosen[found]) if lists_images else ()
    labelled = {names[row] for row in chosen[found]} if len(unused) else set()
    spare = [row for row in unused if names[row] not in labelled]
    if spare:
        outcome = "background" if found.all() else "not counted"
        dataset.notes.append(
            f"{counted(len(spare), 'image')} in {path.name} without a label file: {outcome}."
        )
        if found.all():
            dataset.images += [stem(names[row]) for row in spare]
            dataset.files = dataset.files + [str(path)] * len(spare)
            dataset.sizes = np.vstack([dataset.sizes, sizes[spare]])


def _loosely(name: str) -> str:
    """Spreadsheets drop leading zeros, and people list label files or change the letter case."""
    return stem(name.casefold().removesuffix(".txt").removesuffix(".xml")).lstrip("0")


def _folders(name: str) -> set[str]:
    return set(re.split(r"[/\\]", name)[:-1]) - {"images", "labels"}


def _read_table(path: Path, problems: list[Problem]) -> tuple[list[str], Any]:
    lines = checked_text(path).splitlines()
    sample = "".join(lines[:20])
    delimiter = max("\t;|,", key=sample.count)
    delimiter = delimiter if delimiter in sample else " "
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InvalidInput(f"{path} is not a CSV file: {error}") from None
    start, (name, width, height) = _header(rows)
    names, sizes = [], []
    last = max(name, width, height)
    for line, row in enumerate(rows[start:], start + 1):
        size = (_pixels(row[width]), _pixels(row[height])) if len(row) > last else (0, 0)
        if size[0] > 0 and size[1] > 0:
            names.append(row[name].strip())
            sizes.append(size)
            if "\N{REPLACEMENT CHARACTER}" in row[name]:
                problems.append(Problem(str(path), line, NOT_UTF8, dropped=False))
        elif "".join(row).strip():
            cause = f"{lines[line - 1]!r:.80} is not an image with a width and height in pixels"
            problems.append(Problem(str(path), line, cause, dropped=False))
    if not names:
        raise InvalidInput(f"{path} has no row of image,width,height, in whole pixels")
    return names, np.array(sizes, np.float64)


def _header(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The first row of data, and the columns of image, width and height."""
    for line, row in enumerate(rows[:20]):
        cells = [cell.strip().lower().replace("_", " ") for cell in row]
        name, width, height = (
            [i for word in words for i, cell in enumerate(cells) if re.search(word, cell)]
            for words in HEADINGS
        )
        if width and height and width[0] != height[0]:
            others = [i for i in (*name, *range(3)) if i not in (width[0], height[0])]
            return line + 1, [others[0], width[0], height[0]]
    return 0, [0, 1, 2]


def from_headers(dataset: Dataset, progress: Progress) -> None:
    """Fill in unknown sizes from the image files, turned upright as training does."""
    unknown = np.isnan(dataset.sizes).any(axis=1)
    wanted = [i for i in dataset.pictures if unknown[i]]
    if not wanted:
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of huge images and odd metadata; no pixel is decoded
        for i in progress(wanted, "Reading image sizes"):
            try:
                with Image.open(dataset.pictures[i]) as image:
                    # Asking a PNG for metadata that it has not shown yet decodes it.
                    exif = image.getexif() if "exif" in image.info else Image.Exif()
                    sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                    dataset.sizes[i] = image.size[::-1] if sideways else image.size
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
                cause = f"the image's size cannot be read: {error}"
                dataset.problems.append(Problem(dataset.pictures.pop(i), None, cause, False))
