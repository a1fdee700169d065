"""YOLO txt: a class and then a box or a polygon on each line, normalized to the image."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat

import numpy as np

from assign_core.arrays import Array
from assign_core.errors import InvalidInput
from assign_core.formats.data_yaml import Description
from assign_core.formats.dataset import Dataset, Problem, Progress, counted
from assign_core.formats.files import is_image_list, read_text, with_folded
from assign_core.formats.yolo_rows import LeadingColumns, OtherColumns, as_boxes, parse_row

TASKS = ("detect", "segment", "pose")
FILES_A_STEP = 1024  # parsed together, so that NumPy does the work


def read(files: list[str], described: Description, task: str | None, progress: Progress) -> Dataset:
    """A file that does not exist stands for an image without labels."""
    reader = _Reader(described, task)
    for start in progress(range(0, len(files), FILES_A_STEP), "Reading labels"):
        reader.add(files[start : start + FILES_A_STEP])
    return reader.dataset()


class _Reader:
    def __init__(self, described: Description, task: str | None) -> None:
        self.described, self.task = described, task
        self.classes = with_folded({name: cls for cls, name in described.names.items()})
        self.files: list[str] = []
        self.labels, self.lines = [np.empty((0, 6))], [np.empty(0, np.int64)]
        self.problems: list[Problem] = []
        self.missing = self.polygons = self.scored = 0

    def add(self, files: list[str]) -> None:
        first = len(self.files)
        texts = [lines for file in files if (lines := self._lines(file)) is not None]
        counts = np.array([len(lines) for lines in texts], np.int64)
        rows = list(map(str.strip, chain.from_iterable(texts)))
        image = np.repeat(np.arange(first, len(self.files)), counts)
        line = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts) + 1

        labels, good = np.empty((len(rows), 6)), np.zeros(len(rows), bool)
        long = np.zeros(len(rows), bool)
        errors: dict[int, InvalidInput] = {}
        for at, values in _tables(rows, self.classes, errors):
            length = values.shape[1]
            boxes, polygon, unclear = as_boxes(values[:, 1:], self._task(length))
            labels[at] = np.column_stack([image[at], values[:, 0], boxes])
            good[at], long[at] = ~unclear, length > 5
            self.polygons += int((polygon & ~unclear).sum())
            self.scored += len(at) * (length == 6)
            for row in at[unclear]:
                errors[row] = InvalidInput(
                    f"{length} values may be a box with keypoints or a polygon with a "
                    "confidence; say which with --task pose or --task segment"
                )
        for row in [row for row, error in errors.items() if isinstance(error, OtherColumns)]:
            start, end = np.searchsorted(image, [image[row], image[row] + 1])
            if isinstance(errors[row], LeadingColumns) and not long[row:end].any():
                del errors[row]
            elif not good[start:row].any():  # it heads the file, whose boxes would be misread
                below = row + np.flatnonzero(good[row:end])
                good[below] = False
                cause = f"the header on line {line[row]} names other columns than class cx cy w h"
                errors |= dict.fromkeys(below.tolist(), InvalidInput(cause))
        self.labels.append(labels[good])
        self.lines.append(line[good])
        for row, error in errors.items():
            self.problems.append(Problem(self.files[image[row]], int(line[row]), str(error)))

    def _task(self, length: int) -> str | None:
        """For rows of this length. Those that fit kpt_shape may still have a confidence."""
        keypoints = self.described.keypoint_values
        return self.task or ("pose" if keypoints and length - keypoints in (5, 6) else None)

    def _lines(self, file: str) -> list[str] | None:
        """None for a list of images, such as darknet's train.txt."""
        lines = []
        try:
            lines = read_text(file).splitlines()
        except FileNotFoundError:
            self.missing += 1
        except OSError as error:
            self.problems.append(Problem(file, None, f"cannot be read: {error.strerror}"))
        if lines and not lines[0][-1:].isdigit() and is_image_list(lines):
            return None
        self.files.append(file)
        return lines

    def dataset(self) -> Dataset:
        notes = []
        if self.missing:
            notes.append(f"{counted(self.missing, 'image')} without a label file: background.")
        if self.polygons:
            hint = (
                "" if self.task == "segment" else " For a box with 2-D keypoints, pass --task pose."
            )
            notes.append(f"{counted(self.polygons, 'polygon')} read as the enclosing box.{hint}")
        if self.scored:
            notes.append(f"{counted(self.scored, 'row')} of six values: the last is not used.")
        images = [file.rpartition(os.sep)[2][:-4] for file in self.files]
        sizes = np.full((len(images), 2), np.nan)
        labels, lines = np.concatenate(self.labels), np.concatenate(self.lines)
        names = self.described.names
        return Dataset(images, self.files, sizes, labels, lines, names, self.problems, notes)


def _tables(
    rows: list[str], classes: dict[str, int], errors: dict[int, InvalidInput]
) -> Iterator[tuple[Array, Array]]:
    """(positions, numbers) for the rows of each length. Unreadable rows go into `errors`."""
    spaces = np.fromiter(map(str.count, rows, repeat(" ")), np.int64, len(rows))
    filled = np.fromiter(map(bool, rows), bool, len(rows))
    others: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for count in np.unique(spaces[filled]):
        at = np.flatnonzero(filled & (spaces == count))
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
                errors[i] = error
    for table in others.values():
        yield np.array(list(table)), np.array(list(table.values()))
