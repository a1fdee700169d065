"""assign, explain, plot, audit and anchors: thin shells over `assign_core.analysis`."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from assign_cli.options import BadInput, Inputs, LabelCommand, allowance


def _destination(path: str, *suffixes: str) -> Path:
    """A file to write. The suffix keeps a slip of the hand from overwriting labels."""
    if Path(path).suffix.lower() not in suffixes:
        raise BadInput(f"{path} must end in {' or '.join(suffixes)}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


@click.command(cls=LabelCommand)
@click.option("-o", "--output", metavar="FILE.npz", help="Write NumPy arrays to this file.")
@click.option("--server", metavar="ADDRESS", help="Ask this service, such as 127.0.0.1:50051.")
@click.option(
    "--token",
    envvar="LABELASSIGN_TOKEN",
    show_envvar=True,
    help="The service's bearer token. Prefer the variable: `ps` shows flags.",
)
@click.option("--tls", is_flag=True, help="Use TLS, with the public authorities.")
@click.option("--tls-ca", "ca", metavar="PEM", help="Use TLS, with this authority.")
@click.option(
    "--tls-cert", "cert", metavar="PEM", help="This client's certificate, for mutual TLS."
)
@click.option("--tls-key", "key", metavar="PEM", help="Its private key.")
@click.option("--tls-name", "server_name", help="The certificate's name, if not the address.")
def assign(
    inputs: Inputs,
    output: str | None,
    server: str | None,
    token: str | None,
    tls: bool,
    **certificates: str | None,
) -> None:
    """Print the rows: which slot must predict which label."""
    import numpy as np

    from assign_cli import output as show
    from assign_core.analysis import assign_dataset

    file = _destination(output, ".npz") if output else None
    tls = tls or any(certificates.values())
    if tls and server is None:
        raise BadInput("the --tls options go with --server")
    head, dataset = inputs.head(), inputs.dataset()
    if server is None:
        rows = assign_dataset(dataset, head, inputs.img_size, progress=show.track)
    else:
        from assign_client import TLS, Client, ServiceError

        secure = TLS(**certificates) if tls else None
        try:
            with Client(server, retries=2, tls=secure, token=token) as client:
                rows = assign_dataset(
                    dataset, head, inputs.img_size, call=client.assign, progress=show.track
                )
        except ServiceError as error:
            raise BadInput(error) from None
    if file:
        with file.open("wb") as stream:
            np.savez(stream, **rows.as_arrays())
    if inputs.as_json:
        show.as_json(rows.as_json(), dataset)
    else:
        show.rows(rows, listed=file is None)


@click.command(cls=LabelCommand)
@click.option("--image", metavar="NAME", help="The image, if PATH holds several.")
@click.option("--line", type=int, help="Only the label on this line; in COCO JSON, with this id.")
def explain(inputs: Inputs, image: str | None, line: int | None) -> None:
    """Show each step from an image's labels to their rows."""
    from assign_cli import output as show
    from assign_core import analysis

    head, dataset = inputs.head(), inputs.dataset()
    explanation = analysis.explain(dataset, head, inputs.img_size, image=image, line=line)
    dataset.problems = [problem for problem in dataset.problems if problem.file == explanation.file]
    if inputs.as_json:
        show.as_json(explanation.as_json(), dataset)
    else:
        show.explanation(explanation)
        show.warnings(dataset)


@click.command(cls=LabelCommand)
@click.option("--image", "names", metavar="NAME", multiple=True, help="Only this image.")
@click.option(
    "-o", "--output", default="runs/plots", help="A folder; for one image, also a .png or .svg."
)
@click.option("--format", "suffix", type=click.Choice(["png", "svg"]), help="By default, png.")
def plot(inputs: Inputs, names: tuple[str, ...], output: str, suffix: str | None) -> None:
    """Draw each image's assignment, with a panel for each level."""
    from assign_cli import output as show
    from assign_core import analysis
    from assign_core.analysis.pictures import file_names
    from assign_core.formats.files import is_image

    head, dataset = inputs.head(), inputs.dataset()
    images = list(dict.fromkeys(map(dataset.find, names))) or list(range(len(dataset.images)))
    if not is_image(output) and Path(output).suffix.lower() not in (".svg", ".pdf"):
        stems = file_names(dataset)
        files = [os.path.join(output, f"{stems[i]}.{suffix or 'png'}") for i in images]
    elif len(images) > 1:
        raise BadInput(f"{output} holds one picture, but there are {len(images):,}; use --image")
    else:
        files = [output]
    suffixes = (f".{suffix}",) if suffix else (".png", ".svg")
    for image, file in show.track(list(zip(images, files, strict=True)), "Drawing"):
        figure = analysis.plot(dataset, head, inputs.img_size, image=image)
        analysis.pictures.save(figure, _destination(file, *suffixes))
    if names:
        drawn = {dataset.files[i] for i in images}
        dataset.problems = [problem for problem in dataset.problems if problem.file in drawn]
    if inputs.as_json:
        show.as_json({"files": files}, dataset)
    else:
        show.lines(*files)
        show.warnings(dataset)


@click.command(cls=LabelCommand)
@click.option("--report", metavar="FILE.html", help="Write one self-contained HTML page.")
@click.option(
    "--fail-above",
    type=allowance,
    metavar="LIMIT",
    help="Exit with 1 if more labels are unmatched or unreadable: 2%, 0.02, or a count.",
)
def audit(inputs: Inputs, report: str | None, fail_above: Callable[[int], float] | None) -> None:
    """Report which labels train, and which never do.

    Repeat --model to compare several.
    """
    from assign_cli import output as show
    from assign_core import analysis
    from assign_core.formats import data_yaml

    file = _destination(report, ".html", ".htm") if report else None
    heads, dataset = inputs.heads(), inputs.dataset()
    audits = {
        name: analysis.audit(dataset, head, inputs.img_size, progress=show.track)
        for name, head in heads.items()
    }
    if file:
        file.write_text(analysis.html_report(audits, inputs.path), encoding="utf-8")
    if inputs.as_json:
        models = [{"model": name, **result.as_json()} for name, result in audits.items()]
        show.as_json(models[0] | ({"models": models} if len(models) > 1 else {}), dataset)
    else:
        show.audits(audits, inputs.path)

    if fail_above is None:
        return
    for problem in dataset.problems:
        if problem.dropped and problem.file.lower().endswith(data_yaml.SUFFIXES):
            raise click.ClickException(f"--fail-above with a missing split: {problem.cause}")
    dropped = sum(problem.dropped for problem in dataset.problems)
    rows = len(dataset.labels) + dropped
    for name, result in audits.items():
        if len(result.unmatched) + dropped > fail_above(rows) + 1e-9:
            raise click.ClickException(
                f"under {name}, {len(result.unmatched):,} unmatched and {dropped:,} unreadable "
                f"of {rows:,} rows are above --fail-above"
            )


@click.command(cls=LabelCommand)
@click.option("--per-level", type=int, help="Anchors on each level; by default as in the model.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["yaml", "cfg"]),
    help="YOLOv5's or darknet's form; by default the model's.",
)
def anchors(inputs: Inputs, per_level: int | None, form: str | None) -> None:
    """Fit anchors, and print them ready to paste."""
    from assign_cli import output as show
    from assign_core import ShapeIoU
    from assign_core.analysis.anchors import fit_anchors, head_to_fit

    head, dataset = inputs.head(head_to_fit), inputs.dataset()
    fit = fit_anchors(dataset, head, inputs.img_size, per_level=per_level)
    dataset.notes += fit.notes
    if inputs.as_json:
        show.as_json(fit.as_json(), dataset)
    else:
        darknet = form == "cfg" if form else isinstance(head.rule, ShapeIoU)
        show.anchors(fit, fit.as_cfg() if darknet else fit.as_yaml())
        show.warnings(dataset)
