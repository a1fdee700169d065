"""The checks that every format's rows go through."""

import numpy as np

from assign_core import checks
from assign_core.errors import InvalidInput
from assign_core.formats.data_yaml import Description
from assign_core.formats.dataset import Dataset, Problem, counted, place


def drop_invalid(dataset: Dataset, *, in_pixels: bool) -> None:
    """Normalize the boxes, and move the rows that `assign` would refuse to the problems."""
    labels = dataset.labels
    sizes = dataset.sizes[labels[:, 0].astype(np.intp)] if in_pixels else None
    if sizes is not None:
        if len(labels) and (labels[:, 2:] <= 1).all() and (labels[:, 4:] % 1).any():
            cause = "every box is within the first pixel; this format needs pixels, not 0 to 1"
            raise InvalidInput(str(dataset.problem(0, cause, dropped=True)))
        # Six decimals, as converters write YOLO txt. Whole-pixel boxes often lie on a cell's edge,
        # where the last digits decide, and copies of a data set should get the same rows.
        with np.errstate(over="ignore"):
            labels[:, 2:] = (labels[:, 2:] / np.tile(sizes, 2)).round(6)
    valid = checks.valid_values(labels, None, None)
    if valid.all():
        return
    good = valid.all(axis=1)
    for row in np.flatnonzero(~good).tolist():
        column = int(valid[row].argmin())
        value = labels[row, column]
        why = checks.cause(column, value, None, None).replace("order image, ", "order ")
        cause = f"{checks.COLUMNS[column]} is {value:g}: {why}"
        if sizes is not None:
            width, height = sizes[row]
            if np.isnan(width + height):
                cause = "the box is in pixels, but the image's size is unknown; pass --sizes"
            elif np.isfinite(value) and (column < 4 or value > 0):
                cause = f"the box lies outside its image of {width:g} x {height:g} pixels"
        dataset.problems.append(dataset.problem(row, cause, dropped=True))
    dataset.labels, dataset.lines = labels[good], dataset.lines[good]


def report_duplicates(dataset: Dataset) -> None:
    """Repeated rows stay, as `assign` would take them."""
    # Sorting one number a row finds the few suspects, at a tenth of the cost of sorting rows.
    mixed = sum(column * np.pi**i for i, column in enumerate(dataset.labels.T))
    ordered = np.sort(mixed)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    first: dict[tuple[float, ...], int] = {}
    for row in np.flatnonzero(np.isin(mixed, repeated)).tolist():
        earlier = first.setdefault(tuple(dataset.labels[row]), row)
        if earlier != row:
            unit = "annotations" if dataset.file(row).lower().endswith(".json") else "lines"
            cause = f"duplicate: {unit} {dataset.lines[earlier]} and {dataset.lines[row]} are equal"
            dataset.problems.append(dataset.problem(row, cause, dropped=False))


def report_classes(dataset: Dataset, described: Description) -> None:
    """Rows of a class that the data set does not declare stay: their boxes are good."""
    names, declared = described.names, described.num_classes
    classes = dataset.labels[:, 1].astype(np.int64)
    if names and declared and declared != len(names):
        cause = f"nc is {declared}, but there are {len(names)} names"
        if len(past := np.flatnonzero(classes >= declared)):
            first = place(dataset.file(past[0]), dataset.lines[past[0]])
            cause += f"; ids are past nc in {counted(len(past), 'row')}, the first at {first}"
        dataset.problems.append(Problem(described.file, None, cause, dropped=False))
    if not len(classes):
        return
    total = max(declared or 0, len(names))
    if not total:
        if classes.min() == 1 and classes.max() > 1:
            dataset.notes.append("No label has class 0. Do the class ids count from 1?")
        return
    last = max(total - 1, *names) if names else total - 1
    from_one = classes.min() > 0 and classes.max() == last + 1
    hint = (
        "no label has class 0, so do the ids count from 1?"
        if from_one
        else "is a name missing, or are these another data set's labels?"
    )
    unknown = ~np.isin(classes, list(names)) if len(names) == total else classes > last
    for row in np.flatnonzero(unknown).tolist():
        cause = f"class {classes[row]} is not declared (nc is {total}, the last id {last}); {hint}"
        dataset.problems.append(dataset.problem(row, cause, dropped=False))
