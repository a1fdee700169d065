"""Where a data set's files lie, by the conventions of YOLO, VOC and COCO."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# Paths are plain strings here: with 100,000 files, pathlib would cost more than reading them.
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".mpo",
    ".jfif",
    ".gif",
)
NAMES_FILES = re.compile(r"(_?classes|labels|labelmap)\.txt|[^.].*\.(names|labels)", re.IGNORECASE)
NOT_LABELS = re.compile(r"(_?classes|labels|labelmap|requirements|licen[cs]e|readme(\..*)?)\.txt")
SKIPPED_FOLDERS = ("__MACOSX", "ImageSets")
ROW = re.compile(r"(?:\d*[.,]\d+[^\w\n]+){3}\d*[.,]?\d")


def read_text(path: str | Path) -> str:
    # Unbuffered bytes: with small files, a text stream costs as much as the reading.
    with open(path, "rb", buffering=0) as file:
        return file.read().decode("utf-8", "replace").removeprefix("\N{BYTE ORDER MARK}")


def has_rows(path: str | Path) -> bool:
    """Whether a text file has something like a YOLO row, and so is no list of names or notes."""
    return os.path.isfile(path) and bool(ROW.search(read_text(path)))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_list(lines: list[str]) -> bool:
    entries = filter(None, map(str.strip, lines))
    return is_image(next(entries, "")) and all(map(is_image, entries))


def stem(name: str) -> str:
    """An image's name without folders or an image suffix. Other dots are part of the name."""
    name = name.rpartition("/")[2].rpartition("\\")[2]
    return name.rpartition(".")[0] if is_image(name) else name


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


def pictures_for(folder: str) -> dict[str, str]:
    """The image files, by stem, that the label files of a folder may describe."""
    twins = [("labels", "images"), ("annotations", "images"), ("annotations", "JPEGImages")]
    found = pictures_in(os.path.join(folder, "images"))
    for old, new in twins:
        found |= pictures_in(swap(folder, old, new))
    return found | pictures_in(folder)
