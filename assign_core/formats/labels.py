"""read_labels: from a path to a checked Dataset, whatever the format."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from assign_core.errors import InvalidInput
from assign_core.formats import files
from assign_core.formats.dataset import SUPPORTED, Dataset, Problem, Progress, counted, silent

FORMATS = {".txt": "YOLO txt", ".xml": "Pascal VOC XML", ".json": "COCO JSON"}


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
    task: "detect", "segment" or "pose": what YOLO rows of more than six values hold.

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
    from assign_core.formats import coco, data_yaml, review, sizes, voc, yolo_txt

    if task not in (None, *yolo_txt.TASKS):
        raise InvalidInput(f"task is {task!r}; it must be one of {', '.join(yolo_txt.TASKS)}")
    path.stat()
    folder = path if path.is_dir() else path.parent
    described, sources = None, [path]
    problems: list[Problem] = []
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        described = data_yaml.read(path)
        sources, problems = data_yaml.locate(described) if described.splits else ([folder], [])
        if not sources:
            raise InvalidInput(str(problems[0]))
    suffix, found, notes = _label_files(path, sources)
    described = described or data_yaml.near(folder, Path(found[0]))

    if suffix == ".txt":
        task = task or ("pose" if described.pose else None)
        dataset = yolo_txt.read(found, described.names, task, progress)
    elif suffix == ".xml":
        dataset = voc.read(found, described.names, progress)
    else:
        dataset = coco.read(Path(found[0]), progress)
    if not dataset.images:
        cause = dataset.problems[0] if dataset.problems else f"{path} has no images"
        raise InvalidInput(f"{cause}; {SUPPORTED}")

    _find_pictures(dataset, images)
    if table is not None:
        whole_set = suffix == ".txt" and (path.is_dir() or sources != [path])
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
    dataset.notes += notes + _assume_square(dataset)
    return dataset


def _label_files(path: Path, sources: list[Path]) -> tuple[str, list[str], list[str]]:
    """The suffix of the format to read, its files, and a note on other formats that lie there."""
    by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
    for source in sources:
        for suffix, found in (_in_folder(source) if source.is_dir() else _in_file(source)).items():
            by_suffix[suffix] |= dict.fromkeys(found)
    if not by_suffix:
        raise InvalidInput(f"{path} holds no label files; {SUPPORTED}")
    suffix = max(FORMATS, key=lambda suffix: len(by_suffix.get(suffix, ())))
    found = list(by_suffix.pop(suffix))
    if suffix == ".json" and len(found) > 1:
        raise InvalidInput(
            f"{path} holds {len(found)} JSON files; name one, such as {found[0]} ({SUPPORTED})"
        )
    notes = [
        f"Read as {FORMATS[suffix]}; {counted(len(others), other + ' file')} left out."
        for other, others in by_suffix.items()
    ]
    return suffix, found, notes


def _in_file(path: Path) -> dict[str, list[str]]:
    from assign_core.formats.yolo_txt import is_image_list

    suffix = path.suffix.lower()
    if suffix == ".data":  # darknet's, whose paths start at darknet's own folder
        return _in_folder(path.parent)
    if files.is_image(path.name):
        return {".txt": [files.label_file(str(path))]}
    if suffix not in FORMATS:
        raise InvalidInput(f"{path} is in no known format; {SUPPORTED}")
    if suffix == ".txt" and is_image_list(lines := files.read_text(path).splitlines()):
        entries = [line.strip().replace("\\", "/") for line in lines if line.strip()]
        # Entries start at the list's folder, the working folder, or darknet's data/.
        for root, prefix in ((path.parent, ""), (Path(), ""), (path.parent, "data/")):
            images = [os.path.normpath(root / entry.removeprefix(prefix)) for entry in entries]
            if os.path.isdir(files.label_folder(os.path.dirname(images[0])) or "."):
                return {".txt": [files.label_file(image) for image in images]}
        raise InvalidInput(f"{path} lists {entries[0]}, whose labels are in no folder here")
    return {suffix: [str(path)]}


def _in_folder(root: Path) -> dict[str, list[str]]:
    tree = dict(files.walk(files.label_folder(str(root))))
    # Beside a folder named labels, other text files are something else.
    named = {f: tree[f] for f in tree if "labels" in os.path.relpath(f, root).lower().split(os.sep)}
    found = defaultdict(list)
    for folder, names in (named if any(named.values()) else tree).items():
        prefix = "" if folder == "." else os.path.join(folder, "")
        texts = []
        for name in names:
            lower = name.lower()
            if lower.endswith(".txt") and not files.NOT_LABELS.fullmatch(lower):
                texts.append(name)
            elif lower.endswith((".xml", ".json")):
                found[lower[lower.rindex(".") :]].append(prefix + name)
        if texts:
            twin = files.pictures_in(files.swap(folder, "labels", "images"))
            pictures = twin or (files.pictures_in(folder) if len(texts) < len(names) else {})
            unlabelled = pictures.keys() - {name[:-4] for name in texts} if pictures else ()
            if len(unlabelled) < len(pictures) or "labels" in Path(folder).parts:
                texts = sorted(texts + [name + ".txt" for name in unlabelled])
            found[".txt"] += [prefix + name for name in texts]
    return found


def _find_pictures(dataset: Dataset, folder: str | os.PathLike[str] | None) -> None:
    if folder is not None:
        os.listdir(folder)  # a missing folder is an error, not merely an empty one

    @cache
    def pictures(labels: str, subfolder: str) -> dict[str, str]:
        if folder is not None:
            return files.pictures_in(os.path.join(folder, subfolder)) or files.pictures_in(
                os.fspath(folder)
            )
        found = files.pictures_for(os.path.join(labels, subfolder))
        if dataset.files[0].lower().endswith(".json"):  # annotations/instances_val.json and val/
            split = Path(dataset.files[0]).stem.rpartition("_")[2]
            for parent in ("..", "../images"):
                found = files.pictures_in(os.path.join(labels, parent, split, subfolder)) | found
        return found

    for i, (file, image) in enumerate(zip(dataset.files, dataset.images, strict=True)):
        there = pictures(file.rpartition(os.sep)[0], image.rpartition("/")[0])
        if there and (picture := there.get(image) or there.get(files.stem(image))):
            dataset.pictures[i] = picture


def _assume_square(dataset: Dataset) -> list[str]:
    unknown = np.isnan(dataset.sizes).any(axis=1)
    dataset.sizes[unknown] = np.nan
    if not unknown.any():
        return []
    return [
        f"Assuming square images for {unknown.sum():,} of {len(unknown):,}: no size was found. "
        "Pass --sizes or --images."
    ]
