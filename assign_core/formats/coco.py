"""COCO JSON: images, categories, and annotations with a box in pixels."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from assign_core.errors import InvalidInput
from assign_core.formats.dataset import SUPPORTED, Dataset, Problem, Progress, counted
from assign_core.formats.files import checked_text
from assign_core.formats.sizes import pixels

ANNOTATIONS_A_STEP = 16_384


def read(path: Path, progress: Progress) -> Dataset:
    """Boxes stay in pixels. Classes count from 0 in the order of the category ids."""
    file = str(path)
    images, categories, annotations = _load(path)
    image_index = {_key(image.get("id")): i for i, image in enumerate(images)}
    if len(image_index) < len(images):
        raise InvalidInput(f"{file}: images share an id, so their annotations cannot be told apart")
    names = {_key(c.get("id")): str(c.get("name") or c.get("id")).strip() for c in categories}
    ids = names or {_key(a.get("category_id")) for a in annotations if isinstance(a, dict)}
    class_index = {key: i for i, key in enumerate(sorted(ids, key=lambda k: (len(k), k)))}

    labels = np.empty((len(annotations), 6))
    lines: list[int] = []
    problems, crowds = [], 0
    for start in progress(range(0, len(annotations), ANNOTATIONS_A_STEP), "Reading labels"):
        for line, entry in enumerate(annotations[start : start + ANNOTATIONS_A_STEP], start + 1):
            entry = entry if isinstance(entry, dict) else {}
            if type(entry.get("id")) is int and abs(entry["id"]) < 2**63:
                line = entry["id"]
            if entry.get("iscrowd") in (1, "1", "true", "True", "TRUE"):
                crowds += 1
                continue
            try:
                labels[len(lines)] = _label(entry, image_index, class_index)
                lines.append(line)
            except InvalidInput as error:
                problems.append(Problem(file, line, str(error)))

    order = np.argsort(labels[: len(lines), 0], kind="stable")
    sizes = [(pixels(image.get("width")), pixels(image.get("height"))) for image in images]
    return Dataset(
        [str(image.get("file_name", image.get("id"))) for image in images],
        [file] * len(images),
        np.array(sizes, np.float64).reshape(-1, 2),
        labels[order],
        np.array(lines, np.int64)[order],
        {class_index[key]: names.get(key, key) for key in ids},
        problems,
        [f"{counted(crowds, 'crowd region')} (iscrowd) left out."] if crowds else [],
    )


def _load(path: Path) -> tuple[list[Any], list[Any], list[Any]]:
    text = checked_text(path)
    try:
        data = json.loads(text, object_hook=_without_outlines)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid JSON: {error}; {SUPPORTED}") from None
    data = data if isinstance(data, dict) else {}
    images, annotations = data.get("images"), data.get("annotations")
    categories = data.get("categories") or []
    if not (
        isinstance(images, list)
        and isinstance(annotations, list)
        and isinstance(categories, list)
        and all(isinstance(entry, dict) for entry in images + categories)
    ):
        raise InvalidInput(f"{path} has no COCO lists of images and annotations; {SUPPORTED}")
    return images, categories, annotations


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file, and would take gigabytes as Python lists."""
    entry.pop("segmentation", None)
    entry.pop("keypoints", None)
    return entry


def _key(value: Any) -> str:
    """Exporters write the same id as 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _label(entry: Any, images: dict[str, int], classes: dict[str, int]) -> tuple[float, ...]:
    box, image, category = entry.get("bbox"), entry.get("image_id"), entry.get("category_id")
    try:
        x, y, w, h = map(float, box if isinstance(box, list) else ())
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput(f"bbox is {box!r:.60}; it must be [x, y, width, height]") from None
    if (row := images.get(_key(image))) is None:
        raise InvalidInput(f"image_id is {image!r:.60}, which is not among the images")
    if (cls := classes.get(_key(category))) is None:
        raise InvalidInput(f"category_id is {category!r:.60}, which is not among the categories")
    return row, cls, x + w / 2, y + h / 2, w, h
