"""Dataset: what every label reader returns."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from assign_core.arrays import Array
from assign_core.errors import InvalidInput
from assign_core.formats.files import stem

Progress: TypeAlias = Callable[[Sequence[Any], str], Iterable[Any]]
"""Wraps a loop, given its steps and a description, as `rich.progress.track` does."""

SUPPORTED = "supported are YOLO txt (a file, a folder or a data.yaml), COCO JSON and Pascal VOC XML"


def silent(steps: Sequence[Any], _description: str) -> Iterable[Any]:
    return steps


def place(file: str, line: int | None) -> str:
    if line is None:
        return file
    return f"{file} annotation {line}" if file.lower().endswith(".json") else f"{file}:{line}"


class Problem(NamedTuple):
    """A fault in a file. In COCO JSON, which is often one line, `line` is the annotation's id."""

    file: str
    line: int | None
    cause: str
    dropped: bool = True  # whether a row or a file was left out for it

    def __str__(self) -> str:
        return f"{place(self.file, self.line)}: {self.cause}"


@dataclass(repr=False, eq=False)
class Dataset:
    """The good rows of a data set, ordered by image, and what was wrong with the others."""

    images: list[str]  # (B,) names
    files: list[str]  # (B,) the file that holds each image's labels
    sizes: Array  # (B, 2) float64: width, height in pixels; NaN where unknown
    labels: Array  # (N, 6) float64: image, class, cx, cy, w, h, normalized to the label's image
    lines: Array  # (N,) int64: each label's line in its file
    names: dict[int, str] = field(default_factory=dict)  # of the classes
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was assumed or left out
    pictures: dict[int, str] = field(default_factory=dict)  # the image files that were found

    def targets(self, image_size: tuple[int, int]) -> Array:
        """(N, 6) float32 for `assign`: each image centred in a letterbox of (height, width)."""
        scale = self.extents(image_size)[self.labels[:, 0].astype(np.intp)]
        targets = self.labels.astype(np.float32)
        targets[:, 2:4] = self.labels[:, 2:4] * scale + (1 - scale) / 2
        targets[:, 4:6] = self.labels[:, 4:6] * scale
        return targets

    def extents(self, image_size: tuple[int, int]) -> Array:
        """(B, 2): the share of the letterbox's width and height that each image fills."""
        relative = np.nan_to_num(self.sizes, nan=1.0) / image_size[::-1]
        return relative / np.maximum(relative[:, :1], relative[:, 1:])

    def file(self, label: int) -> str:
        return self.files[int(self.labels[label, 0])]

    def class_name(self, cls: int) -> str:
        return self.names.get(cls) or str(cls)

    def problem(self, label: int, cause: str, *, dropped: bool) -> Problem:
        return Problem(self.file(label), int(self.lines[label]), cause, dropped)

    def find(self, name: str) -> int:
        """The image with this name or label file. Folders in the name tell equal names apart."""
        wanted = stem(name).removesuffix(".txt").removesuffix(".xml").casefold()
        found = [i for i, image in enumerate(self.images) if stem(image).casefold() == wanted]
        if len(found) > 1:
            folders = set(PurePath(name).parent.parts) - {"images"}
            paths = {i: PurePath(self.files[i]).parent / self.images[i] for i in found}
            narrowed = [i for i in found if folders <= set(paths[i].parts)]
            if len(narrowed) != 1:
                choices = ", ".join(str(paths[i]) for i in found[:4])
                raise InvalidInput(f"{len(found)} images are named {name!r}; choose from {choices}")
            found = narrowed
        if not found:
            raise InvalidInput(f"no image is named {name!r}; the first is {self.images[0]!r}")
        return found[0]

    def only(self, image: int) -> "Dataset":
        """One image as a data set of its own."""
        rows = slice(*np.searchsorted(self.labels[:, 0], [image, image + 1]))
        return dataclasses.replace(
            self,
            images=[self.images[image]],
            files=[self.files[image]],
            sizes=self.sizes[[image]],
            labels=self.labels[rows] * (0, 1, 1, 1, 1, 1),
            lines=self.lines[rows],
            problems=[p for p in self.problems if p.file == self.files[image]],
            pictures={0: self.pictures[image]} if image in self.pictures else {},
        )

    def __repr__(self) -> str:
        return (
            f"Dataset(images={len(self.images)}, labels={len(self.labels)}, "
            f"problems={len(self.problems)})"
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
