"""Where a data set's files lie, by the conventions of YOLO, VOC and COCO."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from assign_core.errors import InvalidInput

T = TypeVar("T")

# Paths are plain strings here: with 100,000 files, pathlib would cost more than reading them.
IMAGE_KINDS = {"jpg", "jpeg", "jfif", "mpo", "png", "bmp", "gif", "tif", "tiff", "webp"}
IMAGE_KINDS |= {"avif", "dng", "heic", "pfm"}
NAMES_FILES = re.compile(r"(_?classes|labels|labelmap)\.txt|[^.].*\.(names|labels)", re.IGNORECASE)
NOT_LABELS = re.compile(r"(_?classes|labels|labelmap|requirements|licen[cs]e|readme(\..*)?)\.txt")
NOT_UTF8 = "the text is not UTF-8; save the file as UTF-8"
SKIPPED_FOLDERS = ("__MACOSX", "ImageSets")
ROW = re.compile(r"(?:\d*[.,]\d+[^\w\n]+){3}\d*[.,]?\d")


def read_text(path: str | Path) -> str:
    # Unbuffered bytes: with small files, a text stream costs as much as the reading.
    with open(path, "rb", buffering=0) as file:
        return file.read().decode("utf-8", "replace").removeprefix("\N{BYTE ORDER MARK}")


def checked_text(path: str | Path) -> str:
    """For a file that is of no use unless all of it reads."""
    if "\0" in (text := read_text(path)):
        raise InvalidInput(f"{path}: {NOT_UTF8}")
    return text


def has_rows(path: str | Path) -> bool:
    """Whether a text file has something like a YOLO row, and so is no list of names or notes."""
    return os.path.isfile(path) and bool(ROW.search(read_text(path)))


def is_image(name: str) -> bool:
    _, dot, kind = name.rpartition(".")
    return kind.lower() in IMAGE_KINDS and bool(dot)


def listed(lines: list[str]) -> dict[int, str]:
    """The entries of a list of paths, by line."""
    entries = enumerate((line.strip(" \t\"',;").replace("\\", "/") for line in lines), 1)
    return {line: entry for line, entry in entries if entry and entry[0] != "#"}


def is_image_list(lines: list[str]) -> bool:
    """Whether most entries name an image, and none of the others is a YOLO row."""
    entries = listed(lines).values()
    others = [entry for entry in entries if not is_image(entry)]
    return 2 * len(others) < len(entries) and not any(map(ROW.search, others))


def stem(name: str) -> str:
    """An image's name without folders or an image suffix. Other dots are part of the name."""
    name = name.rpartition("/")[2].rpartition("\\")[2]
    return name.rpartition(".")[0] if "." in name and is_image(name) else name


def with_folded(by_name: dict[str, T]) -> dict[str, T]:
    """Also under each name's casefold, for a lookup that fails on the exact one."""
    return {name.casefold(): value for name, value in by_name.items()} | by_name


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder and its files, sorted, through links but not through hidden entries."""
    seen = set()
    for folder, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in SKIPPED_FOLDERS)
        yield folder, sorted(name for name in files if name[0] != ".")


def _raise(error: OSError) -> None:
    raise error


def swap(folder: str, old: str, new: str) -> str | None:
    """`folder` with its last part named `old` replaced, if it has one. Letter case may differ."""
    for parts in (Path(folder).parts, Path(folder).absolute().parts):
        for i in reversed(range(len(parts))):
            if parts[i].lower() == old:
                spellings = (Path(*parts[:i], name) for name in (new, new.title(), new.upper()))
                twin = next(filter(Path.is_dir, spellings), Path(*parts[:i], new))
                return str(Path(twin, *parts[i + 1 :]))
    return None


def tails(entry: str) -> list[str]:
    """A path, then shorter ends of it if it starts outside the data set, as on another machine."""
    parts = entry.split("/")
    outside = parts[0] in ("", "..", "~") or parts[0].endswith(":")
    ends = ["/".join(parts[i:]) for i in range(1, len(parts))] if outside else []
    return [entry, *filter(None, ends)]


def label_folder(image_folder: str) -> str:
    """YOLO keeps labels in a twin of the images' folder, or beside the images."""
    twin = swap(image_folder, "images", "labels")
    return twin if twin and os.path.isdir(twin) else image_folder


def pictures_in(folder: str | None) -> dict[str, str]:
    """The image files of a folder, by stem."""
    if folder is None or not os.path.isdir(folder or "."):
        return {}
    names = sorted(name for name in filter(is_image, os.listdir(folder or ".")) if name[0] != ".")
    return {stem(name): os.path.join(folder, name) for name in names}
