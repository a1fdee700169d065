"""What the commands over label files share: their options, and how they fail."""

import gc
import io
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from assign_core import Head
    from assign_core.formats import Dataset

YOLOV1_INPUT = (448, 448)  # where the preset has its 7 x 7 cells


class BadInput(click.ClickException):
    """One line, and an exit code that CI can tell from a failed --fail-above."""

    exit_code = 2

    def __init__(self, cause: object) -> None:
        from assign_core.analysis.summary import printable

        super().__init__(printable(str(cause)))


@dataclass(frozen=True)
class Inputs:
    """The values of the shared options."""

    path: str
    model: tuple[str, ...]
    hyp: str | None
    strides: list[float] | None
    anchor_t: float | None
    rescue: bool
    collisions: str | None
    img_size: tuple[int, int]
    sizes: str | None
    images: str | None
    task: str | None
    as_json: bool
    size_given: bool  # --img-size

    def dataset(self) -> "Dataset":
        from assign_cli.output import track
        from assign_core.formats import read_labels

        dataset = read_labels(
            self.path, sizes=self.sizes, images=self.images, task=self.task, progress=track
        )
        for model in () if self.size_given else self.model:
            if (own := _own_input(model)) and own != self.img_size:
                dataset.notes.append(
                    "{} trains at --img-size {}x{}; this is at {}x{}.".format(
                        model, *own, *self.img_size
                    )
                )
        for model in filter(_is_cfg, self.model):
            classes = self._head(model, None).num_classes or math.inf
            if past := int((dataset.labels[:, 1] >= classes).sum()):
                dataset.notes.append(f"{model} has classes={classes}; rows past that: {past:,}.")
        return dataset

    def heads(self, read: Callable[..., "Head"] | None = None) -> dict[str, "Head"]:
        """By name. `read` takes the place of `Head.from_file`."""
        return {model: self._changed(self._head(model, read), model) for model in self.model}

    def head(self, read: Callable[..., "Head"] | None = None) -> "Head":
        if len(self.model) > 1:
            raise BadInput("only audit takes several --model")
        return self.heads(read)[self.model[0]]

    def _head(self, model: str, read: Callable[..., "Head"] | None) -> "Head":
        from assign_core import Head

        if Path(model).suffix or Path(model).is_file():
            return (read or Head.from_file)(model, self.hyp, self.strides)
        if self.hyp:
            raise BadInput("--hyp goes with a model yaml; with a preset, use --anchor-t")
        return Head.preset(model.lower(), **({"strides": self.strides} if self.strides else {}))

    def _changed(self, head: "Head", model: str) -> "Head":
        from assign_core import CenterCell, SizeRatio

        if isinstance(head.rule, CenterCell) and not self.strides:
            # YOLOv1 has a fixed number of cells, which grow with the input.
            (cells, _), *_ = head.grids(_own_input(model) or YOLOV1_INPUT)
            head = head.replace(strides=[max(*self.img_size, 1) / cells])
        if self.anchor_t is not None:
            if not isinstance(head.rule, SizeRatio):
                raise BadInput(f"--anchor-t means nothing to the rule {type(head.rule).__name__}")
            head = head.replace(rule=SizeRatio(self.anchor_t, head.rule.reach))
        return head.replace(rescue=self.rescue, collisions=self.collisions or head.collisions)


def _is_cfg(model: str) -> bool:
    return model.lower().endswith(".cfg")


def _own_input(model: str) -> tuple[int, int] | None:
    from assign_core.formats import darknet_cfg

    return darknet_cfg.input_size(model) if _is_cfg(model) else None


def image_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x*,\N{MULTIPLICATION SIGN} ]\s*(\d+)\s*)?", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a side or HEIGHTxWIDTH, such as 640 or 384x640")
    return int(match[1]), int(match[2] or match[1])


def strides(text: str) -> list[float]:
    return [float(part) for part in text.replace(",", " ").split()]


def allowance(text: str) -> Callable[[int], float]:
    """From the number of rows to how many of them may be lost."""
    value = float(text.strip().removesuffix("%"))
    if "%" in text and 0 <= value <= 100:
        return lambda rows: rows * value / 100
    if 0 <= value < 1:
        return lambda rows: rows * value
    if "%" not in text and math.isfinite(value) and value.is_integer() and value > 0:
        return lambda _: value
    raise ValueError(f"{text!r} is not a share, such as 2% or 0.02, or a whole number of labels")


def _shared() -> list[click.Parameter]:
    def option(name: str, help: str, **settings: Any) -> click.Option:
        return click.Option(name.split(), help=help, **settings)

    return [
        click.Argument(["path"]),
        option(
            "--model",
            "A preset, a YOLOv5 or YOLOv7 model yaml, or a darknet .cfg.",
            default=["yolov5"],
            multiple=True,
        ),
        option("--img-size", "The input: a side, or HxW.", default="640", type=image_size),
        option("--sizes", "A CSV file of image,width,height.", metavar="FILE"),
        option("--images", "The images' folder, if not in its usual place.", metavar="FOLDER"),
        option(
            "--task",
            "What YOLO rows of more than six values hold.",
            type=click.Choice(["detect", "segment", "pose"]),
        ),
        option("--hyp", "A hyperparameter yaml, for anchor_t.", metavar="FILE"),
        option("--strides", "Such as 8,16,32, in place of the model's.", type=strides),
        option("--anchor-t", "In place of the model's anchor_t.", type=float),
        option("--rescue", "Give a label that fits no anchor its best one.", is_flag=True),
        option(
            "--collisions",
            "Who gets a slot that several labels claim.",
            type=click.Choice(["keep", "first", "last", "best_fit"]),
        ),
        option("--json as_json", "Print JSON.", is_flag=True),
    ]


class LabelCommand(click.Command):
    """Adds the shared options, passes them as `inputs`, and ends bad input with one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _shared()
        self.epilog = "PATH is YOLO txt (a file, a folder or a data.yaml), COCO JSON or VOC XML."

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise BadInput(" ".join(error.format_message().split())) from None

    def invoke(self, ctx: click.Context) -> Any:
        from assign_core import InvalidInput

        # Reading makes millions of objects and no cycles; the default of 700 would keep rescanning.
        gc.set_threshold(200_000)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may not fit a pipe's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        source = ctx.get_parameter_source("img_size")
        ctx.params["size_given"] = source is not click.core.ParameterSource.DEFAULT
        shared = {field.name: ctx.params.pop(field.name) for field in fields(Inputs)}
        ctx.params["inputs"] = Inputs(**shared)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`, which click ends quietly
            raise
        except (InvalidInput, OSError, ModuleNotFoundError) as error:
            raise BadInput(error) from None
