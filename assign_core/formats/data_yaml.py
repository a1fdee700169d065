"""What describes a YOLO data set: its data.yaml, darknet's obj.data, or a file of class names."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from assign_core.checks import MAX_INDEX, count
from assign_core.errors import InvalidInput
from assign_core.formats.dataset import SUPPORTED, Problem
from assign_core.formats.files import NAMES_FILES, checked_text, has_rows, label_folder, tails

SUFFIXES = (".yaml", ".yml", ".data")
USUAL_STEMS = ("data", "dataset", "obj")
SPLITS = ("train", "val", "valid", "test")


@dataclass
class Description:
    file: str = ""
    names: dict[int, str] = field(default_factory=dict)
    num_classes: int | None = None  # nc
    keypoint_values: int = 0  # in a row, by kpt_shape
    root: str = ""  # the yaml's `path`
    splits: list[tuple[str, str]] = field(default_factory=list)  # (key, entry)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read(path: Path) -> Description:
    text = checked_text(path).replace("\xa0", " ")
    data = _darknet(path, text) if path.suffix.lower() == ".data" else _yaml(path, text)
    if "names" not in data and not any(key in data for key in SPLITS):
        raise InvalidInput(f"{path} has no train, val or names, so it is no data.yaml; {SUPPORTED}")
    try:
        return Description(
            str(path),
            _names(data.get("names") or [], path.parent),
            count("nc", float(data["nc"]), MAX_INDEX) if data.get("nc") else None,
            math.prod(map(int, data["kpt_shape"])) if data.get("kpt_shape") else 0,
            "".join(_entries(data.get("path"))),
            [(key, entry) for key in SPLITS for entry in _entries(data.get(key))],
        )
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"{path}: nc must be a number, names a list or a mapping from class ids, kpt_shape "
            f"two numbers, and each split a path or a list of paths ({error})"
        ) from None


def _yaml(path: Path, text: str) -> dict[str, Any]:
    try:
        # Every scalar as text, or classes named "no" and "on" would become booleans.
        data = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InvalidInput(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}


def _darknet(path: Path, text: str) -> dict[str, Any]:
    """In a data.yaml's terms. Paths start at darknet's folder, which exports leave out."""
    data = {}
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if (key := key.lower()) == "classes":
            data["nc"] = value
        elif key in (*SPLITS, "names") and value:
            value = value.replace("\\", "/")
            options = (f"../{value}", value, os.path.basename(value), os.path.abspath(value))
            data[key] = next((x for x in options if (path.parent / x).is_file()), value)
    return data


def _entries(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    empty = (None, "", "~", "null", "Null", "NULL", "None", "none")
    return [os.fspath(v).replace("\\", "/") for v in values if v not in empty]


def _names(names: Any, folder: Path) -> dict[int, str]:
    if isinstance(names, str):
        return _names_file(folder / names) if "." in names else {0: names}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(cls): str.strip(name) for cls, name in pairs}


def _names_file(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, map(str.strip, checked_text(path).splitlines()))))


def near(folder: Path, first_label: Path) -> Description:
    """The description in or just above `folder`, else beside the labels, if there is one."""
    # As far up as the root of ROOT/train/labels, ROOT/labels/train or ROOT/obj_train_data.
    folder = Path(os.path.abspath(folder))
    up = 2 if "labels" in (part.lower() for part in folder.parts[-2:]) else 1
    folders = [folder, *folder.parents[:up], first_label.parent]
    files = [
        Path(place, name)
        for place in dict.fromkeys(map(os.path.abspath, folders))
        if os.access(place, os.R_OK)
        for name in sorted(filter(_may_describe, os.listdir(place)))
    ]
    ranked, problems = [], []
    for file in filter(Path.is_file, files):
        is_list = file.suffix.lower() not in SUFFIXES
        usual = file.stem.lower() in USUAL_STEMS
        if is_list and has_rows(file):
            continue
        try:
            described = Description(str(file), _names_file(file)) if is_list else read(file)
        except (InvalidInput, OSError) as error:
            if usual or is_list:  # any other YAML is about something else
                problems.append(Problem(str(file), None, f"not used: {error}", dropped=False))
            continue
        sure = usual or _covers(described, first_label)
        if sure or is_list or (file.parent == folder and described.names):
            ranked.append(((is_list, not sure), described))
    if not ranked:
        return Description(problems=problems)
    best, *others = (described for _, described in sorted(ranked, key=lambda pair: pair[0]))
    best.problems = problems
    if rival := next((x for x in others if x.names and x.names != best.names), None):
        best.notes.append(f"Class names are from {best.file}, not {rival.file}.")
    return best


def _may_describe(name: str) -> bool:
    return name[0] != "." and (name.lower().endswith(SUFFIXES) or bool(NAMES_FILES.fullmatch(name)))


def _covers(described: Description, label: Path) -> bool:
    """Whether a description is about this label file, and not another set's."""
    return any(label.resolve().is_relative_to(p.resolve()) for p in locate(described)[0])


def locate(described: Description) -> tuple[list[Path], list[Problem]]:
    """The label folder or list of images of each split, and the splits that are not there."""
    here = Path(described.file).parent
    roots = [here / described.root, Path(described.root or here), here]
    found, problems = [], []
    for key, entry in described.splits:
        # Roboflow writes ../train/images for a folder that lies beside the yaml.
        options = [root / tail for tail in (entry, entry.removeprefix("../")) for root in roots]
        options.sort(key=lambda option: not _plain(option).is_relative_to(_plain(here)))
        path = _first_labels(options)
        if path is None:
            ends = tails(entry)
            path = _first_labels([*(here / end for end in ends), *_renamed(here, ends)])
            outcome = f"read {path} in its place" if path else "is `path` right?"
            cause = f"{key} is {entry}, which does not exist; {outcome}"
            problems.append(Problem(described.file, None, cause, dropped=path is None))
        if path:
            found.append(path)
    return list({path.resolve(): path for path in found}.values()), problems


def _plain(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _first_labels(options: Iterable[Path]) -> Path | None:
    """The list of images, or the label folder, of the first of these that has one."""
    for path in map(os.path.normpath, options):
        if os.path.isfile(path):
            return Path(path)
        if os.path.isdir(labels := label_folder(path)):
            return Path(labels)
    return None


def _renamed(here: Path, ends: list[str]) -> Iterator[Path]:
    """Through the one folder whose name continues an entry's, as `validate` does `valid`."""
    folders = [p for p in here.iterdir() if p.is_dir()]
    for first, _, rest in (end.partition("/") for end in ends):
        longer = [p for p in folders if first and p.name.lower().startswith(first.lower())]
        if len(longer) == 1:
            yield longer[0] / rest
