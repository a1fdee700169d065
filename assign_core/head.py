"""Head: all that assignment needs to know of a detector, apart from the size of its input."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from assign_core.box_forms import USUAL_FORMS, BoxForm
from assign_core.checks import MAX_ANCHORS, MAX_INDEX, MAX_LEVELS, count, number
from assign_core.collisions import POLICIES, Collisions
from assign_core.errors import InvalidInput, needs
from assign_core.rules import CenterCell, ModernRule, Rule, SizeRatio
from assign_core.rules.modern import Spacing

Sizes: TypeAlias = Sequence[Sequence[float]]
"""(width, height) pairs in input pixels."""

# Within this range no product of sizes overflows or vanishes in float32.
MIN_PIXELS, MAX_PIXELS = 1e-6, 1e9


@dataclass(frozen=True)
class Head:
    """A detector's levels and its rule. Frozen, hashable, and checked when built.

    anchors: for each level, (width, height) pairs in input pixels; None under `CenterCell`.
    strides: for each level, input pixels a cell.
    num_classes: if set, a class at or past it is an error.
    collisions: who gets a slot that several labels claim; "keep" leaves all their rows.
    rescue: treat a label that fits no anchor as fitting its best one.
    table, masks: set by `from_table` when the levels do not simply partition the anchors.
    box_form: for `encode` and `decode`; None is the rule's usual one. It never changes the rows.

    For `MaxIoU`, `ATSS` and `FCOS`, which place anchors on the image:
    anchors_at: whether anchors sit on their cell's top-left "corner" or its "centre".
    spacing: cells are a "stride" apart, or the "image" size // the grid's; None is as in the
        rule's original.
    """

    anchors: Sequence[Sizes] | None
    strides: Sequence[float]
    rule: Rule = dataclasses.field(default_factory=SizeRatio)
    num_classes: int | None = None
    collisions: Collisions = "keep"
    rescue: bool = False
    table: Sizes | None = dataclasses.field(default=None, kw_only=True)
    masks: Sequence[Sequence[int]] | None = dataclasses.field(default=None, kw_only=True)
    box_form: BoxForm | None = dataclasses.field(default=None, kw_only=True)
    anchors_at: Literal["corner", "centre"] = dataclasses.field(default="corner", kw_only=True)
    spacing: Spacing | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InvalidInput(f"rule is {self.rule!r}; it must be a rule such as SizeRatio()")
        if self.collisions not in POLICIES:
            raise InvalidInput(f"collisions is {self.collisions!r}; it must be one of {POLICIES}")
        if self.rescue not in (True, False):
            raise InvalidInput(f"rescue is {self.rescue!r}; it must be True or False")
        self._set(rescue=bool(self.rescue), strides=checked_strides(self.strides))
        if self.num_classes is not None:
            self._set(num_classes=count("num_classes", self.num_classes, MAX_INDEX + 1))
        if isinstance(self.rule, CenterCell) != (self.anchors is None):
            wanted = "anchors" if self.anchors is None else "anchors=None"
            raise InvalidInput(f"a head with the rule {type(self.rule).__name__} needs {wanted}")
        if self.anchors is not None:
            self._set(anchors=_anchors(self.anchors, len(self.strides)))
        if self.table is not None or self.masks is not None:
            self._check_table()
        if self.box_form is not None:
            self._check_box_form()
        self._check_options()

    def _check_options(self) -> None:
        """Refuse what the rule would otherwise ignore."""
        if self.anchors_at not in ("corner", "centre"):
            raise InvalidInput(
                f"anchors_at is {self.anchors_at!r}; it must be 'corner' or 'centre'"
            )
        if self.spacing not in (None, "stride", "image"):
            raise InvalidInput(f"spacing is {self.spacing!r}; it must be 'stride', 'image' or None")
        name = type(self.rule).__name__
        if not isinstance(self.rule, ModernRule):
            if self.anchors_at != "corner" or self.spacing is not None:
                raise InvalidInput(f"{name} compares sizes, so it takes no anchors_at or spacing")
        elif self.collisions != "keep":
            raise InvalidInput(f"{name} gives each slot to one label, so it takes no collisions")
        elif self.rescue:
            raise InvalidInput(f"{name} takes no rescue; MaxIoU has allow_low_quality instead")
        elif self.spacing == self.rule.usual_spacing:
            self._set(spacing=None)

    def _check_box_form(self) -> None:
        form = self.box_form
        if not isinstance(form, BoxForm):
            raise InvalidInput(f"box_form is {form!r}; it must be a form such as DarknetBoxes()")
        scales = getattr(form, "scale_x_y", None)
        if isinstance(scales, tuple) and len(scales) != len(self.strides):
            raise InvalidInput(
                f"scale_x_y has {len(scales)} levels, but strides has {len(self.strides)}"
            )
        if form == USUAL_FORMS[type(self.rule)]:
            self._set(box_form=None)

    def _check_table(self) -> None:
        table, masks = _table(self.table, self.masks)
        if self.anchors != tuple(tuple(table[k] for k in mask) for mask in masks):
            raise InvalidInput("anchors differ from the table's; use Head.from_table")
        plain = list(chain(*masks)) == list(range(len(table)))
        self._set(table=None if plain else table, masks=None if plain else masks)

    def _set(self, **values: object) -> None:
        vars(self).update(values)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Head":
        """A well-known model's head, such as "yolov5"; keywords replace its fields."""
        from assign_core.presets import PRESETS

        if name not in PRESETS:
            raise InvalidInput(f"no preset is named {name!r:.80}; there are {', '.join(PRESETS)}")
        return PRESETS[name].replace(**changes) if changes else PRESETS[name]

    @classmethod
    def from_table(
        cls,
        anchors: Sizes,
        masks: Sequence[Sequence[int]],
        strides: Sequence[float],
        *args: Any,
        **fields: Any,
    ) -> "Head":
        """Darknet's form: one table of anchors, and for each level the indices that it owns.

        Masks may share an anchor or skip one. The other arguments are the constructor's.
        """
        table, masks = _table(anchors, masks)
        levels = [[table[k] for k in mask] for mask in masks]
        return cls(levels, strides, *args, table=table, masks=masks, **fields)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        hyp: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        strides: Sequence[float] | None = None,
    ) -> "Head":
        """The head of a YOLOv5 or YOLOv7 model yaml or a darknet .cfg, finest level first.

        hyp: a hyperparameter yaml or mapping, for `anchor_t`.
        strides: instead of those derived from the layers.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".yaml", ".yml", ".cfg"):
            raise InvalidInput(
                f"{path}: a model config ends in .yaml, .yml or .cfg; for a checkpoint, load the "
                "model and use Head.from_model"
            )
        if suffix == ".cfg" and hyp is not None:
            raise InvalidInput("hyp belongs with a model yaml; a darknet .cfg has its own settings")
        with needs("Head.from_file"):
            from assign_core.formats import darknet_cfg, model_yaml
        if suffix == ".cfg":
            return darknet_cfg.read(path, strides)
        return model_yaml.read(path, hyp, strides)

    @classmethod
    def from_model(cls, model: Any) -> "Head":
        """The head of a live YOLOv5 or YOLOv7 model as it is now, levels in the model's order."""
        with needs("Head.from_model"):
            from assign_core.formats import live_model
        return live_model.read(model)

    def replace(self, **changes: Any) -> "Head":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def anchor_counts(self) -> tuple[int, ...]:
        """A on each level. A head without anchors has one slot a cell."""
        return (1,) * len(self.strides) if self.anchors is None else tuple(map(len, self.anchors))

    @property
    def anchor_offset(self) -> float:
        """Where anchors sit in their cell, in cells."""
        return 0.5 if self.anchors_at == "centre" else 0.0

    def as_table(self) -> tuple[Sizes, Sequence[Sequence[int]]]:
        """The arguments `anchors` and `masks` of `from_table`.

        A head without anchors gets one of a cell's size on each level.
        """
        if self.table is not None and self.masks is not None:
            return self.table, self.masks
        levels = self.anchors or [[(stride, stride)] for stride in self.strides]
        table = tuple(chain(*levels))
        indices = iter(range(len(table)))
        return table, tuple(tuple(islice(indices, len(level))) for level in levels)

    def grids(self, image_size: Sequence[int]) -> tuple[tuple[int, int], ...]:
        """Each level's (height, width) for an input of (height, width), rounded up."""
        try:
            height, width = image_size
        except (TypeError, ValueError):
            raise InvalidInput(
                f"image_size is {image_size!r:.60}; it must be (height, width)"
            ) from None
        # A stride such as 416 / 7 was rounded, which must not add a cell.
        strides = [s if isinstance(s, int) else s * (1 + 2**-23) for s in self.strides]
        return tuple((math.ceil(height / s), math.ceil(width / s)) for s in strides)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Every call hashes its head. Numbers alone, so that it holds in another process too.
        return hash((self.anchors or (), self.strides))


def _items(name: str, values: Any, most: int) -> list[Any]:
    try:
        size = len(values)
    except TypeError:
        raise InvalidInput(f"{name} is {values!r}; it must be a list") from None
    count(f"the number of {name}", size, most)
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _pixels(name: str, value: Any) -> float:
    """Rounded to float32, as the originals hold it."""
    if number(name, value, -np.inf, np.inf) <= 0:
        raise InvalidInput(f"{name} is {value}; it must be positive")
    rounded = float(np.float32(number(name, value, MIN_PIXELS, MAX_PIXELS)))
    return int(rounded) if rounded.is_integer() else rounded


def checked_strides(strides: Any) -> tuple[float, ...]:
    strides = _items("levels in strides", strides, MAX_LEVELS)
    return tuple(_pixels(f"strides[{i}]", stride) for i, stride in enumerate(strides))


def _sizes(name: str, sizes: Any, most: int) -> Sizes:
    pairs = []
    for i, size in enumerate(_items(f"anchors in {name}", sizes, most)):
        if np.array(size, object).shape != (2,):
            raise InvalidInput(f"{name}[{i}] is {size!r}; an anchor is a (width, height) pair")
        pairs.append(tuple(_pixels(f"a side of {name}[{i}]", side) for side in size))
    return tuple(pairs)


def _anchors(anchors: Any, level_count: int) -> Sequence[Sizes]:
    levels = _items("levels in anchors", anchors, MAX_LEVELS)
    if len(levels) != level_count:
        raise InvalidInput(f"anchors has {len(levels)} levels, but strides has {level_count}")
    return tuple(_sizes(f"anchors[{i}]", level, MAX_ANCHORS) for i, level in enumerate(levels))


def _table(anchors: Any, masks: Any) -> tuple[Sizes, Sequence[Sequence[int]]]:
    table = _sizes("table", anchors, MAX_LEVELS * MAX_ANCHORS)
    checked = []
    for i, level in enumerate(_items("levels in masks", masks, MAX_LEVELS)):
        mask = _items(f"anchors in masks[{i}]", level, MAX_ANCHORS)
        if any(k not in range(len(table)) for k in mask) or len(set(mask)) < len(mask):
            raise InvalidInput(
                f"masks[{i}] is {mask}; it must list different anchors from 0 to {len(table) - 1}"
            )
        checked.append(tuple(map(int, mask)))
    return table, tuple(checked)
