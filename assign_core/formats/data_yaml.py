"""What describes a YOLO data set: its data.yaml, or a file of class names."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from assign_core.checks import MAX_INDEX, count
from assign_core.errors import InvalidInput
from assign_core.formats.dataset import SUPPORTED, Problem
from assign_core.formats.files import label_folder, read_text, swap

DESCRIPTIONS = re.compile(r"classes\.txt|[^.].*\.(ya?ml|names)", re.IGNORECASE)
SPLITS = ("train", "val", "valid", "test")


@dataclass
class Description:
    file: str = ""
    names: dict[int, str] = field(default_factory=dict)
    num_classes: int | None = None  # nc
    pose: bool = False
    root: str = ""  # the yaml's `path`
    splits: list[tuple[str, str]] = field(default_factory=list)  # (key, entry)


def read(path: Path) -> Description:
    try:
        # Every scalar as text, or classes named "no" and "on" would become booleans.
        data = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InvalidInput(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    data = {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
    if "names" not in data and not any(key in data for key in SPLITS):
        raise InvalidInput(f"{path} has no train, val or names, so it is no data.yaml; {SUPPORTED}")
    try:
        return Description(
            str(path),
            _names(data.get("names") or [], path.parent),
            count("nc", float(data["nc"]), MAX_INDEX) if data.get("nc") else None,
            bool(data.get("kpt_shape")),
            "".join(_entries(data.get("path"))),
            [(key, entry) for key in SPLITS for entry in _entries(data.get(key))],
        )
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"{path}: nc must be a number, names a list or a mapping from class ids, and each "
            f"split a path or a list of paths ({error})"
        ) from None


def _entries(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [os.fspath(v).replace("\\", "/") for v in values if v not in (None, "", "null", "~")]


def _names(names: Any, folder: Path) -> dict[int, str]:
    if isinstance(names, str):
        return _names_file(folder / names)
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(cls): str.strip(name) for cls, name in pairs}


def _names_file(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, map(str.strip, read_text(path).splitlines()))))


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
        for name in sorted(filter(DESCRIPTIONS.fullmatch, os.listdir(place)))
    ]
    for file in files:
        if file.suffix.lower() in (".yaml", ".yml"):
            with suppress(InvalidInput, OSError):  # any other YAML
                described = read(file)
                if file.parent == folder or _covers(described, first_label):
                    return described
    for file in files:
        if file.suffix.lower() in (".names", ".txt"):
            return Description(str(file), _names_file(file))
    return Description()


def _covers(described: Description, label: Path) -> bool:
    """Whether a yaml further up is about this label file, and not another set's."""
    if Path(described.file).stem.lower() in ("data", "dataset"):
        return True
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
        path = next(filter(None, map(_labels_at, options)), None)
        if path is None:
            path = _renamed(here, entry.removeprefix("../"))
            outcome = f"read {path} in its place" if path else "is `path` right?"
            cause = f"{key} is {entry}, which does not exist; {outcome}"
            problems.append(Problem(described.file, None, cause, dropped=path is None))
        if path:
            found.append(path)
    return list({path.resolve(): path for path in found}.values()), problems


def _plain(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _labels_at(path: Path) -> Path | None:
    path = Path(os.path.normpath(path))
    if path.is_file():
        return path
    exists = path.is_dir() or os.path.isdir(swap(str(path), "images", "labels") or "")
    return Path(label_folder(str(path))) if exists else None


def _renamed(here: Path, entry: str) -> Path | None:
    """The one folder whose name merely continues the entry's, as `validate` does `valid`."""
    first, _, rest = entry.partition("/")
    longer = [p for p in here.iterdir() if first and p.is_dir() and p.name.startswith(first)]
    return _labels_at(longer[0] / rest) if len(longer) == 1 else None
