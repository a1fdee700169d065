"""Which files hold the labels of a path, and in which format."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import TypeAlias

from assign_core.errors import InvalidInput
from assign_core.formats import files
from assign_core.formats.dataset import SUPPORTED, Problem, counted

FORMATS = {".txt": "YOLO txt", ".xml": "Pascal VOC XML", ".json": "COCO JSON"}
SNIFFED = 200  # text files, to tell labels from notes

Found: TypeAlias = dict[str, list[str]]
"""Files by suffix."""


def label_files(
    path: Path, sources: list[Path], problems: list[Problem]
) -> tuple[str, list[str], list[str]]:
    """The suffix of the format to read, its files, and notes on what else lies there.

    sources: `path` itself, or the splits that it names. Bad lines of lists join `problems`.
    """
    by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
    notes: list[str] = []
    for source in sources:
        if source.is_dir():
            there = _in_folder(source, notes)
        else:
            there = _in_file(source, problems, is_split=source != path)
        for suffix, found in there.items():
            by_suffix[suffix] |= dict.fromkeys(found)
        if not there:
            notes.append(f"{source} holds no label files.")
    if not by_suffix:
        cause = problems[0] if problems else f"{path} holds no label files"
        raise InvalidInput(f"{cause}; {SUPPORTED}")

    suffix = _likeliest({suffix: list(found) for suffix, found in by_suffix.items()})
    found = list(by_suffix.pop(suffix))
    if suffix == ".json" and len(found) > 1:
        raise InvalidInput(
            f"{path} holds {len(found)} JSON files; name one, such as {found[0]} ({SUPPORTED})"
        )
    if others := [counted(len(names), f"{other} file") for other, names in by_suffix.items()]:
        notes.append(f"Read as {FORMATS[suffix]}; {' and '.join(others)} left out.")
    return suffix, found, notes


def _likeliest(found: Found) -> str:
    """The format with the most files. Text without rows, and several JSON files, come last."""
    if len(found) == 1:
        return next(iter(found))
    texts = found.get(".txt", [])
    plausible = {
        ".txt": any(map(files.has_rows, texts[:: 1 + len(texts) // SNIFFED])),
        ".xml": ".xml" in found,
        ".json": len(found.get(".json", ())) == 1,
    }
    return max(FORMATS, key=lambda suffix: (plausible[suffix], len(found.get(suffix, ()))))


def _in_file(path: Path, problems: list[Problem], *, is_split: bool) -> Found:
    suffix = path.suffix.lower()
    if files.is_image(path.name):
        return {".txt": _labels_of([str(path)])}
    if suffix not in FORMATS:
        raise InvalidInput(f"{path} is in no known format; {SUPPORTED}")
    if suffix == ".txt":
        lines = (files.checked_text if is_split else files.read_text)(path).splitlines()
        if is_split or files.is_image_list(lines):
            images = _listed_images(path, lines, problems)
            return {".txt": _labels_of(images)} if images else {}
    return {suffix: [str(path)]}


def _listed_images(path: Path, lines: list[str], problems: list[Problem]) -> list[str]:
    @cache
    def place(folder: str) -> str | None:
        """Entries start at the list, the working folder, darknet's folder or another disk."""
        here = path.parent
        options = [here / folder, Path(folder), here / folder.removeprefix("data/")]
        options += [here / ".." / folder, *(here / end for end in files.tails(folder))]
        return next((p for p in map(str, options) if os.path.isdir(files.label_folder(p))), None)

    images = []
    for line, entry in files.listed(lines).items():
        folder, slash, name = entry.rpartition("/")
        if not files.is_image(name):
            problems.append(Problem(str(path), line, f"{entry!r:.80} is no image", dropped=False))
        elif found := place(folder + slash):
            images.append(os.path.normpath(os.path.join(found, name)))
        else:
            problems.append(Problem(str(path), line, f"{entry} has its labels in no folder here"))
    return images


def _labels_of(images: list[str]) -> list[str]:
    folder = cache(files.label_folder)
    return [os.path.join(folder(os.path.dirname(i)), files.stem(i) + ".txt") for i in images]


def _in_folder(root: Path, notes: list[str]) -> Found:
    top = files.label_folder(str(root))
    tree = {folder: _in_listing(folder, names) for folder, names in files.walk(top)}
    # Beside a folder named labels, other files are something else.
    named = [f for f in tree if "labels" in os.path.relpath(f, root).lower().split(os.sep)]
    if any(tree[folder] for folder in named):
        if others := [f for f in tree if tree[f] and f != top and f not in named]:
            more = f" and {len(others) - 1:,} more" * (len(others) > 1)
            notes.append(f"Read the folders named labels; {others[0]}{more} left out.")
        tree = {folder: tree[folder] for folder in named}
    found: Found = defaultdict(list)
    for listing in tree.values():
        for suffix, names in listing.items():
            found[suffix] += names
    return found


def _in_listing(folder: str, names: list[str]) -> Found:
    """One folder's label files, with those that its unlabelled images would have."""
    prefix = "" if folder == "." else os.path.join(folder, "")
    found: Found = defaultdict(list)
    for name in names:
        lower = name.lower()
        if files.NOT_LABELS.fullmatch(lower) and not (
            files.NAMES_FILES.fullmatch(lower) and files.has_rows(prefix + name)
        ):
            continue
        if (suffix := lower[lower.rfind(".") :]) in FORMATS:
            found[suffix].append(name)
    if texts := found.get(".txt"):
        twin = files.pictures_in(files.swap(folder, "labels", "images"))
        pictures = twin or (files.pictures_in(folder) if len(texts) < len(names) else {})
        stems = {files.stem(name[:-4]) for name in texts} if pictures else set()
        other_case = {name.casefold() for name in stems - pictures.keys()}
        unlabelled = [name for name in pictures.keys() - stems if name.casefold() not in other_case]
        if len(unlabelled) < len(pictures) or "labels" in Path(folder.lower()).parts:
            found[".txt"] = sorted(texts + [name + ".txt" for name in unlabelled])
    return {suffix: [prefix + name for name in names] for suffix, names in found.items()}
