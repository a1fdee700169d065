"""YOLO txt: a class and then a box or a polygon on each line, normalized to the image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from assign_core.arrays import Array
from assign_core.errors import InvalidInput
from assign_core.formats.dataset import Dataset, Problem, Progress, counted
from assign_core.formats.files import is_image, read_text

TASKS = ("detect", "segment", "pose")
FILES_A_STEP = 1024  # parsed together, so that NumPy does the work
COLUMN_NAMES = re.compile(r"\w+ \w*x\w* \w*y\w* w(idth)? h(eight)?( \w+)?")


def read(files: list[str], names: dict[int, str], task: str | None, progress: Progress) -> Dataset:
    """A file that does not exist stands for an image without labels."""
    reader = _Reader(names, task)
    for start in progress(range(0, len(files), FILES_A_STEP), "Reading labels"):
        reader.add(files[start : start + FILES_A_STEP])
    return reader.dataset()


class _Reader:
    def __init__(self, names: dict[int, str], task: str | None) -> None:
        self.names, self.task = names, task
        self.classes = {name.casefold(): cls for cls, name in names.items()}
        self.files: list[str] = []
        self.labels, self.lines = [np.empty((0, 6))], [np.empty(0, np.int64)]
        self.problems: list[Problem] = []
        self.missing = self.polygons = 0

    def add(self, files: list[str]) -> None:
        first = len(self.files)
        texts = [lines for file in files if (lines := self._lines(file)) is not None]
        counts = np.array([len(lines) for lines in texts], np.int64)
        rows = [line.strip() for line in chain.from_iterable(texts)]
        image = np.repeat(np.arange(first, len(self.files)), counts)
        line = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts) + 1

        labels, good = np.empty((len(rows), 6)), np.zeros(len(rows), bool)
        causes: dict[int, str] = {}
        for at, values in _tables(rows, self.classes, causes):
            boxes, polygon, unclear = as_boxes(values[:, 1:], self.task)
            labels[at] = np.column_stack([image[at], values[:, 0], boxes])
            good[at] = ~unclear
            self.polygons += int((polygon & ~unclear).sum())
            for row in at[unclear]:
                causes[row] = (
                    f"{values.shape[1]} values may be a box with keypoints or a polygon with a "
                    "confidence; say which with --task pose or --task segment"
                )
        self.labels.append(labels[good])
        self.lines.append(line[good])
        self.problems += [Problem(self.files[image[i]], int(line[i]), causes[i]) for i in causes]

    def _lines(self, file: str) -> list[str] | None:
        """None for a list of images, such as darknet's train.txt."""
        lines = []
        try:
            lines = read_text(file).splitlines()
        except FileNotFoundError:
            self.missing += 1
        except OSError as error:
            self.problems.append(Problem(file, None, f"cannot be read: {error.strerror}"))
        if lines and is_image(lines[0].rstrip()) and is_image_list(lines):
            return None
        self.files.append(file)
        return lines

    def dataset(self) -> Dataset:
        notes = []
        if self.missing:
            notes.append(f"{counted(self.missing, 'image')} without a label file: background.")
        if self.polygons:
            hint = "" if self.task else " For a box with 2-D keypoints, pass --task pose."
            notes.append(f"{counted(self.polygons, 'polygon')} read as the enclosing box.{hint}")
        images = [file.rpartition(os.sep)[2][:-4] for file in self.files]
        sizes = np.full((len(images), 2), np.nan)
        labels, lines = np.concatenate(self.labels), np.concatenate(self.lines)
        return Dataset(images, self.files, sizes, labels, lines, self.names, self.problems, notes)


def is_image_list(lines: list[str]) -> bool:
    entries = [line.strip() for line in lines if line.strip()]
    return bool(entries) and all(map(is_image, entries))


def _tables(
    rows: list[str], classes: dict[str, int], causes: dict[int, str]
) -> Iterator[tuple[Array, Array]]:
    """(positions, numbers) for the rows of each length. Unreadable rows go into `causes`."""
    spaces = np.array([row.count(" ") if row else -1 for row in rows], np.int64)
    others: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for count in np.unique(spaces[spaces >= 0]):
        at = np.flatnonzero(spaces == count)
        positions = at.tolist()
        with suppress(ValueError):
            values = np.loadtxt([rows[i] for i in positions], ndmin=2, comments=None)
            if values.shape[1] >= 5:
                yield at, values
                continue
        for i in positions:
            try:
                if numbers := parse_row(rows[i], classes):
                    others[len(numbers)][i] = numbers
            except InvalidInput as error:
                causes[i] = str(error)
    for table in others.values():
        yield np.array(list(table)), np.array(list(table.values()))


def parse_row(row: str, classes: dict[str, int]) -> list[float] | None:
    """The numbers of a row as people and spreadsheets write it; None if it holds no label."""
    text = row.partition("#")[0].replace('"', " ").replace(";", " ").replace("|", " ")
    fields = text.replace("\N{MINUS SIGN}", "-").split()
    if len(fields) >= 5 and not any(field[0] == "," or field[-1] == "," for field in fields):
        fields = [field.replace(",", ".") for field in fields]  # any commas are decimal
    else:
        fields = " ".join(fields).replace(",", " ").split()
        if len(fields) > 6 and "." not in text and all(map(str.isdigit, fields)):
            raise InvalidInput(
                f"{row!r:.60} has pixels, or commas both in and between its numbers; "
                "a row is: class cx cy w h, from 0 to 1"
            )
    if not fields:
        return None

    numbers: list[float] = []
    with suppress(ValueError):
        for field in reversed(fields):
            numbers.append(float(field))
    numbers.reverse()
    name = " ".join(fields[: len(fields) - len(numbers)])
    if not name and len(numbers) >= 5:
        return numbers
    if not name:
        raise InvalidInput(f"{counted(len(numbers), 'value')}; a row is: class cx cy w h")
    if len(numbers) >= 4:
        if name.casefold() in classes:
            return [classes[name.casefold()], *numbers]
        fix = "which is not among the names" if classes else "but no data.yaml or classes.txt is"
        raise InvalidInput(f"the class is {name!r:.60}, {fix} in the data set")
    if COLUMN_NAMES.fullmatch(name.lower()) and "min" not in name.lower():
        return None
    if fields[0][0].isdigit():
        raise InvalidInput(f"{fields[-len(numbers) - 1]!r:.60} is not a number")
    raise InvalidInput(f"{row!r:.60} is not class cx cy w h; is it a title or a header?")


def as_boxes(values: Array, task: str | None) -> tuple[Array, Array, Array]:
    """Rows of one length, after the class: their boxes, which were polygons, which are unclear."""
    count, length = values.shape
    polygon = unclear = np.zeros(count, bool)
    if length < 6 or task in ("detect", "pose"):
        return values[:, :4], polygon, unclear

    polygon = np.ones(count, bool)
    keypoints, spare = divmod(length - 4, 3)
    if task is None and keypoints and spare < 2:  # a spare value may be a confidence
        # Keypoints give themselves away by a visibility of 0, 1 or 2. A polygon along the
        # image's edge has zeros and ones too, but no 2, and an even length.
        visibility = values[:, 6 : 4 + 3 * keypoints : 3]
        odd = bool(length % 2) and not spare
        certain = odd | (visibility == 2).any(axis=1) | ~values[:, 4:].any(axis=1)
        polygon = ~(np.isin(visibility, (0, 1, 2)).all(axis=1) & certain)
        unclear = polygon & odd
    points = values[:, : length - length % 2].reshape(count, -1, 2)
    low, high = points.min(axis=1), points.max(axis=1)
    with np.errstate(all="ignore"):
        enclosing = np.hstack([(low + high) / 2, high - low])
    return np.where(polygon[:, None], enclosing, values[:, :4]), polygon, unclear
