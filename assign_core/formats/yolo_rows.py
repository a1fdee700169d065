"""One row of YOLO txt: from its text to numbers, and from those to a box."""

import re
from contextlib import suppress

import numpy as np

from assign_core.arrays import Array
from assign_core.errors import InvalidInput
from assign_core.formats.dataset import counted
from assign_core.formats.files import NOT_UTF8

ROW = "a row is: class cx cy w h"
SEPARATORS = re.compile(r"""["';|\N{BYTE ORDER MARK}]""")
COMMENT = re.compile(r"(^|\s)#.*|(?<=\d)#.*")
DECIMAL_COMMA = re.compile(r"[^.,]+,[^.,]+|[^,]+")
# The words of a header that tell its columns apart.
COLUMN = re.compile(
    r"(?<![a-z])(?:c|cent(?:er|re)|norm)?"
    r"(x|y|w|h|left|top)(?:idth|eight|c|n|cent(?:er|re)|norm)?[ _-]?(min|max|[12])?(?![a-z])"
)
KEYPOINT_REACH = 0.55  # from a box's centre, in box sizes: the box and a little more


class OtherColumns(InvalidInput):
    """A header of boxes in another form or order."""


class LeadingColumns(OtherColumns):
    """A header with several words before x. It misleads only over rows of more than five values."""


def parse_row(row: str, classes: dict[str, int]) -> list[float] | None:
    """The numbers of a row as people and spreadsheets write it; None if it holds no label."""
    if "\0" in row:
        raise InvalidInput(NOT_UTF8)
    fields = _fields(row)
    numbers: list[float] = []
    with suppress(ValueError):
        for field in reversed(fields):
            numbers.append(float(field))
    numbers.reverse()
    words = len(fields) - len(numbers)

    if not words:
        if 0 < len(numbers) < 5:
            raise InvalidInput(f"{counted(len(numbers), 'value')}; {ROW}")
        return numbers or None
    if len(numbers) >= 4:
        for end in reversed(range(words, min(words + 2, len(fields) - 3))):  # as in "type 1"
            name = " ".join(fields[:end])
            if (cls := classes.get(name, classes.get(name.casefold()))) is not None:
                return [cls, *numbers[end - words :]]
        fix = "which is not among the names" if classes else "but no data.yaml or classes.txt is"
        raise InvalidInput(f"the class is {name!r:.60}, {fix} in the data set")
    if fields[0][0].isdigit():
        raise InvalidInput(f"{fields[words - 1]!r:.60} is not a number")

    columns = ["".join(parts) for parts in COLUMN.findall(" ".join(fields).lower())]
    if columns[:4] == ["x", "y", "w", "h"] or columns[:6] == ["x1", "y1", "x2", "y2", "x3", "y3"]:
        before = COLUMN.split(row.lower())[0]
        if (len(re.findall(r"[,;|\t]", before)) or len(before.split())) > 1:
            raise LeadingColumns(f"{row!r:.60} has more columns than the class before the box")
        return None
    error = OtherColumns if len(columns) >= 4 else InvalidInput
    raise error(f"{row!r:.60} is not class cx cy w h; is it a title or a header?")


def _fields(row: str) -> list[str]:
    """Commas are decimal if something else parts the values, and else they part them."""
    text = SEPARATORS.sub(" ", COMMENT.sub("", row)).replace("\N{MINUS SIGN}", "-")
    fields = [field for part in text.split() if (field := part.rstrip(","))]
    if len(fields) >= 5 and all(map(DECIMAL_COMMA.fullmatch, fields)):
        return [field.replace(",", ".") for field in fields]
    fields = text.replace(",", " ").split()
    if len(fields) > 6 and all(map(str.isdigit, fields)):
        raise InvalidInput(
            f"{row!r:.60} has pixels, or commas both in and between its numbers; {ROW}, from 0 to 1"
        )
    return fields


def as_boxes(values: Array, task: str | None) -> tuple[Array, Array, Array]:
    """Rows of one length, after the class: their boxes, which were polygons, which are unclear."""
    count, length = values.shape
    polygon = unclear = np.zeros(count, bool)
    if length < 6 or task == "pose":
        return values[:, :4], polygon, unclear

    polygon = np.ones(count, bool)
    keypoints, spare = divmod(length - 4, 3)
    with np.errstate(all="ignore"):
        if task != "segment" and keypoints and spare < 2:  # a spare value may be a confidence
            odd = bool(length % 2) and not spare  # which a bare polygon never is
            triples = values[:, 4 : 4 + 3 * keypoints].reshape(count, -1, 3)
            polygon = ~_are_keypoints(values[:, :4], triples, odd)
            if length == 8:  # a rotated box on the image's edge is likelier than one scored point
                polygon |= triples[:, 0, 2] != 2
            unclear = polygon & odd
        points = values[:, : length - length % 2].reshape(count, -1, 2)
        low, high = points.min(axis=1), points.max(axis=1)
        enclosing = np.hstack([(low + high) / 2, high - low])
    return np.where(polygon[:, None], enclosing, values[:, :4]), polygon, unclear


def _are_keypoints(boxes: Array, triples: Array, odd: bool) -> Array:
    """Keypoints give themselves away by a visibility of 0, 1 or 2.

    A polygon along the image's edge has zeros and ones there too, so without a 2 or an odd length,
    each point must also be unset or lie near the box.
    """
    points, visibility = triples[..., :2], triples[..., 2]  # (N, K, 2), (N, K)
    near = (abs(points - boxes[:, None, :2]) <= boxes[:, None, 2:] * KEYPOINT_REACH).all(axis=2)
    placed = (near | ~triples.any(axis=2)).all(axis=1)
    return np.isin(visibility, (0, 1, 2)).all(axis=1) & (odd | placed | (visibility == 2).any(1))
