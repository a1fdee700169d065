"""Which image file each label file describes."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from assign_core.errors import InvalidInput
from assign_core.formats.dataset import Dataset
from assign_core.formats.files import pictures_in, stem, swap, with_folded

TWINS = (("labels", "images"), ("annotations", "images"), ("annotations", "JPEGImages"))


def find(dataset: Dataset, folder: str | os.PathLike[str] | None) -> dict[int, str]:
    """By image: its file under `folder` if one is given, or else in the format's usual places."""
    usual = _paired(dataset, partial(_usual, dataset.files[0]))
    if folder is None:
        return usual
    os.listdir(folder)  # names the cause if it is missing
    given = _paired(dataset, partial(_under, os.fspath(folder)))
    if not given:
        raise InvalidInput(f"{folder} holds none of the images, such as {dataset.images[0]!r:.80}")
    # Splits may repeat a name, and `folder` be only one split's.
    uses = Counter(given.values())
    return usual | {i: file for i, file in given.items() if uses[file] == 1 or i not in usual}


def _paired(dataset: Dataset, look: Callable[[str, str], dict[str, str]]) -> dict[int, str]:
    """`look` lists pictures by stem, given a label file's folder and the one in an image's name."""

    @cache
    def pictures(labels: str, subfolder: str) -> dict[str, str]:
        return with_folded(look(labels, subfolder))

    paired = {}
    for i, (file, image) in enumerate(zip(dataset.files, dataset.images, strict=True)):
        if there := pictures(file.rpartition(os.sep)[0], image.rpartition("/")[0]):
            name = image if image in there else stem(image)
            if picture := there.get(name) or there.get(name.casefold()):
                paired[i] = picture
    return paired


def _usual(first_file: str, labels: str, subfolder: str) -> dict[str, str]:
    folder = os.path.join(labels, subfolder)
    places = [os.path.join(folder, "images"), *(swap(folder, *twin) for twin in TWINS), folder]
    if first_file.lower().endswith(".json"):  # annotations/instances_val.json and val/
        split = Path(first_file).stem.rpartition("_")[2]
        places[:0] = [os.path.join(labels, up, split, subfolder) for up in ("../images", "..")]
    return _in_any(places)


def _under(root: str, labels: str, subfolder: str) -> dict[str, str]:
    """In `root`, or in a folder of it that is named like the end of the labels' own."""
    parts = [part for part in Path(labels).resolve().parts[1:] if part.lower() != "labels"]
    ends = [os.path.join(root, *parts[i:]) for i in range(len(parts), -1, -1)]
    below = ("", "images", subfolder)
    return _in_any([os.path.join(end, name) for end in ends for name in dict.fromkeys(below)])


def _in_any(folders: Iterable[str | None]) -> dict[str, str]:
    """The later folder wins a name that several have."""
    return {name: file for folder in folders for name, file in pictures_in(folder).items()}
