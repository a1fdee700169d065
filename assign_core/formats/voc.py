"""Pascal VOC XML: a file for each image, with corners in pixels."""

from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from assign_core.errors import InvalidInput
from assign_core.formats.dataset import Dataset, Problem, Progress, counted
from assign_core.formats.files import with_folded
from assign_core.formats.sizes import pixels

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(paths: list[str], known: dict[int, str], progress: Progress) -> Dataset:
    """Boxes stay in pixels. Classes that are not `known` follow those in alphabetical order."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    files: list[str] = []
    sizes, rows, names, lines, problems = [], [], [], [], []
    parts = difficult = 0
    for file in progress(paths, "Reading labels"):
        try:
            root = _annotation(file, parser)
        except etree.XMLSyntaxError as error:
            problems.append(Problem(file, error.lineno, f"not valid XML: {error.msg}"))
            continue
        except (InvalidInput, OSError) as error:
            problems.append(Problem(file, None, str(error)))
            continue
        for element in root.iter("object"):
            for bndbox in element.findall("bndbox") or [element]:
                try:
                    name, box = _object(element, bndbox)
                except InvalidInput as error:
                    problems.append(Problem(file, element.sourceline, str(error)))
                    continue
                rows.append((len(files), 0, *box))
                names.append(name)
                lines.append(element.sourceline)
            parts += len(element.findall("part"))
            difficult += element.findtext("difficult", "").strip().lower() in ("1", "true")
        files.append(file)
        sizes.append([pixels(root.findtext(f"size/{side}")) for side in ("width", "height")])

    index = with_folded({name: cls for cls, name in known.items()})
    new = {name for name in set(names) if name not in index and name.casefold() not in index}
    classes = known | dict(enumerate(sorted(new), max(known, default=-1) + 1))
    index |= {name: cls for cls, name in classes.items()}
    for row, name, line in zip(rows, names, lines, strict=True):
        if known and name in new:
            cause = f"the class {name!r:.60} is not among the declared names"
            problems.append(Problem(files[int(row[0])], line, cause, dropped=False))
    labels = np.array(rows, np.float64).reshape(-1, 6)
    labels[:, 1] = [index[name if name in index else name.casefold()] for name in names]
    notes = [f"{counted(parts, '<part>')} left out: parts are not labels."] if parts else []
    if difficult:
        notes.append(f"{counted(difficult, 'label')} marked difficult: kept.")
    images = [Path(file).stem for file in files]  # <filename> is stale in many data sets
    sides = np.array(sizes, np.float64).reshape(-1, 2)
    return Dataset(
        images, files, sides, labels, np.array(lines, np.int64), classes, problems, notes
    )


def _annotation(file: str, parser: Any) -> Any:
    root = etree.fromstring(Path(file).read_bytes(), parser)
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2].rpartition(":")[2].lower()
    if root.tag != "annotation":
        raise InvalidInput(f"the root element is <{root.tag}>, not Pascal VOC's <annotation>")
    return root


def _object(element: Any, bndbox: Any) -> tuple[str, tuple[float, ...]]:
    name = element.findtext("name", "").strip()
    if not name:
        raise InvalidInput("the object has no <name>")
    corners = []
    for corner in CORNERS:
        text = bndbox.findtext(corner)
        try:
            corners.append(float(text.replace(",", ".")))
        except (AttributeError, ValueError):
            found = "missing" if text is None else f"{text!r:.60}, not a number"
            raise InvalidInput(f"<{corner}> of the object's <bndbox> is {found}") from None
    x1, y1, x2, y2 = corners
    return name, ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
