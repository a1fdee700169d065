"""An audit as tables of text, for the terminal and the HTML page alike."""

from collections.abc import Mapping
from typing import NamedTuple

from assign_core.analysis.audits import AnchorUse, Audit, Group
from assign_core.analysis.batches import level_names
from assign_core.analysis.steps import size_name


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def printable(text: str) -> str:
    """Control characters and undecodable bytes from users' files, as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.2%})" if part else "0"


def anchor_name(anchor: AnchorUse) -> str:
    size = size_name(anchor.size)
    return f"{anchor.level} {size}" if anchor.level else f"{size} (anchor {anchor.a}, in no mask)"


def overview(audits: Mapping[str, Audit]) -> Table:
    """A column for each model."""
    columns = [_headlines(audit) for audit in audits.values()]
    levels = [
        dict(zip(level_names(audit.layout.head), audit.positives, strict=True))
        for audit in audits.values()
    ]
    rows = [[key, *(column[key] for column in columns)] for key in columns[0]]
    rows[3:3] = [
        [f"Positives on {name}", *(f"{c[name]:,}" if name in c else "-" for c in levels)]
        for name in sorted(set().union(*levels))
    ]
    return Table(["", *audits], rows)


def _headlines(audit: Audit) -> dict[str, str]:
    slots, labels = audit.slots, len(audit.sizes)
    ratio = f"1 : {slots.negative / slots.positive:,.0f}" if slots.positive else "none"
    return {
        "Input": "{} x {}".format(*audit.layout.image_size),
        "Unmatched labels": share(len(audit.unmatched), labels),
        "Best possible recall": f"{audit.best_possible_recall:.4f}",
        "Positive slots": f"{slots.positive:,}",
        "Positive : negative slots": ratio,
        "Ignored slots": f"{slots.ignored:,}",
        "Contested slots": f"{slots.contested:,}",
        "Labels with no slot of their own": f"{audit.without_own_slot:,}",
        "Unused anchors": str(len(audit.unused_anchors)),
    }


def groups(title: str, audit: Audit, members: list[Group]) -> Table:
    rows = [
        [
            group.name,
            f"{group.labels:,}",
            share(group.unmatched, group.labels),
            *(f"{count:,}" for count in group.positives),
        ]
        for group in members
    ]
    return Table([title, "Labels", "Unmatched", *level_names(audit.layout.head)], rows)


def anchors(audit: Audit) -> Table:
    rows = [[anchor_name(anchor), f"{anchor.positives:,}"] for anchor in audit.by_anchor]
    return Table(["Anchor", "Positives"], rows)


def what_if(audit: Audit) -> Table:
    now = ("as it is", len(audit.unmatched), audit.positives)
    rows = [
        [change, share(unmatched, len(audit.sizes)), *(f"{count:,}" for count in positives)]
        for change, unmatched, positives in (now, *audit.what_if)
    ]
    sample = f" (estimated from {audit.what_if_sample:.0%})" * (audit.what_if_sample < 1)
    return Table([f"What if{sample}", "Unmatched", *level_names(audit.layout.head)], rows)


def cause_counts(audit: Audit) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in audit.causes.items())
