"""read_labels: from a path to a checked Dataset, whatever the format."""

import os
from pathlib import Path

import numpy as np

from assign_core.errors import InvalidInput
from assign_core.formats import image_files, sources
from assign_core.formats.dataset import SUPPORTED, Dataset, Problem, Progress, silent


def read_labels(
    path: str | os.PathLike[str],
    *,
    sizes: str | os.PathLike[str] | None = None,
    images: str | os.PathLike[str] | None = None,
    task: str | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Read YOLO txt (a file, a folder or a data.yaml), COCO JSON or Pascal VOC XML.

    sizes: a CSV file of image,width,height, for images whose annotation has no size.
    images: the folder of the images, if it is not where the format usually has it.
    task: what YOLO rows of more than six values hold: keypoints under "pose", polygons under
        "segment". Under "detect", each row's own look decides.

    Bad rows become `problems` and never cost the good ones. Raises InvalidInput if there is
    nothing to read, or no row is good.
    """
    try:
        return _read(Path(path), sizes, images, task, progress)
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename or path}: {error.strerror}") from None


def _read(
    path: Path,
    table: str | os.PathLike[str] | None,
    images: str | os.PathLike[str] | None,
    task: str | None,
    progress: Progress,
) -> Dataset:
    # Not at the top: reading a model config must not load lxml and Pillow.
    from assign_core.formats import coco, data_yaml, review, sizes, voc, yolo_txt

    if task not in (None, *yolo_txt.TASKS):
        raise InvalidInput(f"task is {task!r}; it must be one of {', '.join(yolo_txt.TASKS)}")
    path.stat()
    folder = path if path.is_dir() else path.parent
    described, places = None, [path]
    problems: list[Problem] = []
    if path.suffix.lower() in data_yaml.SUFFIXES and path.is_file():
        described = data_yaml.read(path)
        places, problems = data_yaml.locate(described) if described.splits else ([folder], [])
        if not places:
            raise InvalidInput(str(problems[0]))
    suffix, found, notes = sources.label_files(path, places, problems)
    described = described or data_yaml.near(folder, Path(found[0]))
    problems += described.problems

    if suffix == ".txt":
        dataset = yolo_txt.read(found, described, task, progress)
    elif suffix == ".xml":
        dataset = voc.read(found, described.names, progress)
    else:
        dataset = coco.read(Path(found[0]), progress)
    if not dataset.images:
        cause = dataset.problems[0] if dataset.problems else f"{path} has no images"
        raise InvalidInput(f"{cause}; {SUPPORTED}")

    dataset.pictures = image_files.find(dataset, images)
    if table is not None:
        whole_set = suffix == ".txt" and (path.is_dir() or places != [path])
        beside = Path(table).resolve().parent == folder.resolve()
        sizes.from_table(dataset, Path(table), lists_images=whole_set and beside)
    sizes.from_headers(dataset, progress)
    review.drop_invalid(dataset, in_pixels=suffix != ".txt")
    dropped = sorted((p for p in dataset.problems if p.dropped), key=lambda p: (p[0], p[1] or 0))
    if dropped and not len(dataset.labels):
        raise InvalidInput(f"no row is a good label. {dropped[0]} ({SUPPORTED})")
    review.report_duplicates(dataset)
    if suffix == ".txt":
        review.report_classes(dataset, described)
    dataset.problems = problems + sorted(dataset.problems, key=lambda p: (p.file, p.line or 0))
    dataset.notes += described.notes + notes + _assume_square(dataset)
    return dataset


def _assume_square(dataset: Dataset) -> list[str]:
    unknown = np.isnan(dataset.sizes).any(axis=1)
    dataset.sizes[unknown] = np.nan
    if not unknown.any():
        return []
    return [
        f"Assuming square images for {unknown.sum():,} of {len(unknown):,}: no size was found. "
        "Pass --sizes or --images."
    ]
