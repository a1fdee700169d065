"""Results for the terminal. Standard output holds the result alone; the rest goes to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import click
import orjson

from assign_cli import columns
from assign_core.analysis import Audit, Explanation, Fit, Rows, summary
from assign_core.analysis.batches import level_names
from assign_core.analysis.explanations import LevelSteps
from assign_core.analysis.steps import size_name
from assign_core.analysis.summary import Table, printable
from assign_core.formats.dataset import Dataset, counted, place
from assign_core.result import Level

SHOWN = 10  # entries of a list in a short report
ROWS_A_WRITE = 32_768
ARRAYS = ("targets", "lines", "unmatched", "levels")  # of `Rows.as_json`


def track(steps: Sequence[Any], description: str) -> Iterable[Any]:
    """A progress bar, on a terminal only."""
    if len(steps) < 2 or not sys.stderr.isatty():
        return steps
    from rich import console, progress

    return progress.track(steps, description, console=console.Console(stderr=True), transient=True)


def lines(*texts: str, err: bool = False) -> None:
    click.echo("\n".join(map(printable, texts)), err=err)


def as_json(result: dict[str, Any], dataset: Dataset) -> None:
    result = result | {"problems": [p._asdict() for p in dataset.problems], "notes": dataset.notes}
    # orjson writes arrays without making lists of them. It refuses file names that are not UTF-8,
    # which json escapes, so that takes the values that hold text.
    result |= {
        key: orjson.Fragment(json.dumps(value))
        for key, value in result.items()
        if key not in ARRAYS
    }
    click.echo(orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY), nl=False)
    click.echo()


def table(data: Table) -> None:
    import rich.box
    import rich.console
    import rich.table

    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, name in enumerate(data.columns):
        grid.add_column(printable(name), justify="right" if i else "left", overflow="fold")
    for row in data.rows:
        grid.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 1000
    console = rich.console.Console(markup=False, emoji=False, highlight=False, width=width)
    console.print("", grid)


def warnings(dataset: Dataset) -> None:
    texts = [f"Note: {note}" for note in dataset.notes]
    texts += [f"Warning: {problem}" for problem in dataset.problems[:SHOWN]]
    if len(dataset.problems) > SHOWN:
        texts.append(f"Warning: {len(dataset.problems) - SHOWN:,} more problems; --json lists all")
    if texts:
        lines(*texts, err=True)


def rows(result: Rows, *, listed: bool) -> None:
    """Fixed columns, written as they come: a table library is too slow for a million rows."""
    data = result.dataset
    if listed:
        names = [printable(image) for image in data.images]
        width = max(5, *map(len, names))
        images = columns.texts(name.ljust(width) for name in names)
        widths = {"line": 6, "class": 5, "level": 5, "a": 2, "gj": 4, "gi": 4}
        widths |= dict.fromkeys(("tx", "ty", "gw", "gh", "anchor_w", "anchor_h"), 9)
        lines(" ".join(["image".ljust(width), *(name.rjust(n) for name, n in widths.items())]))
        for name, level in zip(level_names(result.layout.head), result.levels, strict=True):
            for start in range(0, len(level.b), ROWS_A_WRITE):
                part = Level(*(column[start : start + ROWS_A_WRITE] for column in level))
                cells = [
                    images[part.b],
                    columns.whole(data.lines[part.src], " {:6}".format),
                    columns.whole(part.tcls, f" {{:5}} {name:>5}".format),
                    columns.whole(part.a, " {:2}".format),
                    *(columns.whole(index, " {:4}".format) for index in (part.gj, part.gi)),
                    *chain(*map(columns.decimal, [*part.tbox.T, *part.anch.T])),
                ]
                sys.stdout.write(columns.joined(cells))
        sys.stdout.flush()
    warnings(data)
    positives = " / ".join(f"{len(level.b):,}" for level in result.levels)
    labels = counted(len(data.labels), "label")
    lines(f"{labels}, {len(result.unmatched):,} unmatched; positives {positives}", err=True)


def explanation(result: Explanation) -> None:
    lines("{}, letterboxed to {} x {}".format(result.image, *result.image_size))
    for label in result.labels:
        cx, cy, w, h = label.pixels
        where = place(result.file, label.line)
        lines("", f"{where}: class {label.name}, {w:.1f} x {h:.1f} px at ({cx:.1f}, {cy:.1f})")
        for level, grid in zip(label.levels, result.shapes, strict=True):
            lines(*_level(level, grid))
        if label.unmatched:
            lines(f"  Unmatched, {label.unmatched.cause}: {label.unmatched.detail}")
    lines("")
    for k, (height, width) in enumerate(result.shapes):
        pairs = counted(result.pairs[k], "(label, anchor) pair")
        lines(f"{height} x {width} cells: {pairs}, {counted(result.positives[k], 'row')}")


def _level(level: LevelSteps, grid: tuple[int, int]) -> Iterable[str]:
    yield "  {}, {} x {} cells: centre ({:.4f}, {:.4f}), size {:.4f} x {:.4f}".format(
        level.name, *grid, *level.box
    )
    for step in level.anchors:
        name = f"anchor {step.a} {size_name(step.size)}" if step.size else "size"
        yield f"    {name:<21} {'fits' if step.fits else 'no':<5} {step.why}"
    if not any(step.fits for step in level.anchors):
        return
    for cell in level.cells:
        name = f"{cell.group:<6} gi {cell.gi} gj {cell.gj}"
        yield f"    {name:<21} {'joins' if cell.joins else 'no':<5} {cell.why}"
    for row in level.rows:
        tbox = ", ".join(f"{value:.4f}" for value in row.tbox)
        yield f"    row  a {row.a} gi {row.gi} gj {row.gj}  tbox ({tbox})"
    for slot in level.lost:
        winner = "" if slot.to_line is None else f"  to label {slot.to_line}"
        yield f"    lost a {slot.a} gi {slot.gi} gj {slot.gj}{winner}"


def audits(results: Mapping[str, Audit], path: str) -> None:
    data = next(iter(results.values())).dataset
    sizes = counted(len(data.images), "image"), counted(len(data.labels), "label")
    lines(f"{path}: {', '.join(sizes)}", *(f"Note: {note}" for note in data.notes))
    table(summary.overview(results))
    for name, result in results.items():
        under = f" under {name}" if len(results) > 1 else ""
        if len(results) == 1 and len(data.labels):
            table(summary.groups("Size", result, result.by_size))
            worst = sorted(result.by_class, key=lambda group: (-group.unmatched, -group.labels))
            title = f"Class ({SHOWN} of {len(worst):,})" if len(worst) > SHOWN else "Class"
            table(summary.groups(title, result, worst[:SHOWN]))
            if 0 < len(result.by_anchor) <= 2 * SHOWN:
                table(summary.anchors(result))
        if len(data.labels):
            (title, *others), options = summary.what_if(result)
            table(Table([title + under, *others], options))
        if result.unused_anchors:
            unused = ", ".join(map(summary.anchor_name, result.unused_anchors))
            lines("", f"Unused anchors{under}: {unused}")
        listed = (
            f"{place(label.file, label.line)}: class {label.name}, {label.width:.1f} x "
            f"{label.height:.1f} px, {label.miss.cause}: {label.miss.detail}"
            for label in result.unmatched_labels()
        )
        _list(f"Unmatched{under}: {summary.cause_counts(result)}", listed, len(result.misses))
    # Rows that were left out come first: they are the ones that nothing else counts.
    problems = sorted(data.problems, key=lambda problem: not problem.dropped)
    listed = (f"{problem}{' (left out)' * problem.dropped}" for problem in problems)
    _list(f"Problems in the files: {len(problems):,}", listed, len(problems))


def _list(title: str, entries: Iterable[str], total: int) -> None:
    if total:
        lines("", title, *(f"  {entry}" for entry in islice(entries, SHOWN)))
    if total > SHOWN:
        lines(f"  and {total - SHOWN:,} more; --report and --json list more")


def anchors(fit: Fit, text: str) -> None:
    """The figures are comments, so all of the output can be pasted."""
    for name, figures in (("before", fit.before), ("after", fit.after)):
        if figures:
            lines(
                f"# {name + ':':<7} fitness {figures.fitness:.4f}, best possible recall "
                f"{figures.recall:.4f}, {counted(figures.lost, 'label')} lost"
            )
    click.echo(text)
