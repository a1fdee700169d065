"""html_report: audits as one page that needs no other file and runs no script."""

import base64
import io
from collections.abc import Mapping
from importlib import resources
from importlib.util import find_spec
from itertools import islice

from assign_core.analysis import summary
from assign_core.analysis.audits import Audit
from assign_core.formats.dataset import place

LISTED = 5_000  # rows of a list; a browser slows down past this


def html_report(audits: Mapping[str, Audit], title: str = "labels") -> str:
    """The page for audits of one data set, by model name. It has plots if matplotlib is there."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: summary.printable(value) if type(value) is str else value,
    )
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        title=title,
        audits=audits,
        dataset=next(iter(audits.values())).dataset,
        listed=LISTED,
        summary=summary,
        place=place,
        islice=islice,
        charts=_charts if find_spec("matplotlib") else None,
    )


def _charts(audit: Audit) -> list[tuple[str, str]]:
    """(description, PNG in base64) for each chart."""
    from assign_core.analysis import charts

    encoded = []
    for description, draw in charts.CHARTS.items():
        buffer = io.BytesIO()
        draw(audit).savefig(buffer, format="png", dpi=150)
        encoded.append((description, base64.b64encode(buffer.getvalue()).decode()))
    return encoded
