"""A report's sections, in order."""

import re
from collections.abc import Iterable, Iterator

from harness.report import classes, learning, roles
from harness.report.choices import choices
from harness.report.comparisons import comparisons
from harness.report.document import Block, Bullets, Figure, Heading, Paragraph, Table
from harness.report.findings import Findings
from harness.report.groups import Group, groups, sorted_out
from harness.report.notes import HOW_TO_READ, REPORTED, notes, stamps
from harness.report.provenance import provenance


def contents(findings: Findings) -> Iterator[Block]:
    found = groups(findings)
    benchmarks = sorted_out(found, lambda group: group.arena)
    failures = [f"{label}: {cause}" for label, cause in findings.outline.failures.items()]
    sections: dict[str, Iterable[Block]] = {
        "Notes": [Bullets(remarks)] if (remarks := list(notes(findings))) else [],
        "Failed": [Bullets(failures)] if failures else [],
        "Results": _results(findings, found),
        "Classes": (block for own in benchmarks for block in _classes(findings, own)),
        "Learning": learning.curves(found),
        "MJA and MCR": (block for own in benchmarks for block in _motion(findings, own)),
        "What was chosen, and where": choices(findings),
        "Provenance": provenance(findings),
    }
    yield from (Paragraph(stamp, "stamp") for stamp in stamps(findings))
    taken: set[str] = set()
    for title, section in sections.items():
        for at, block in enumerate(section):
            yield from [Heading(title)] * (at == 0)
            if isinstance(block, Table | Figure):
                block.name = _file_name(block.name, taken)
            yield block


def _file_name(wanted: str, taken: set[str]) -> str:
    """One that any system can store, and that differs from the others in more than case."""
    name = stem = re.sub(r"[^a-z0-9_]+", "-", wanted.lower()).strip("-")[:80] or "table"
    while name in taken:
        name = f"{stem}-{len(taken)}" if name == stem else f"{name}x"
    taken.add(name)
    return name


def _results(findings: Findings, found: list[Group]) -> Iterator[Block]:
    blocks = list(comparisons(findings, found))
    quotes = any(isinstance(block, Table) and "Paper reports" in block.header for block in blocks)
    yield from map(Paragraph, [*HOW_TO_READ, *[REPORTED] * quotes] if blocks else [])
    yield from blocks


def _classes(findings: Findings, own: list[Group]) -> Iterator[Block]:
    ours, base = roles.main(findings.study, own), roles.baseline(findings.study, own)
    if base is None:  # the model that Table 1 compares with
        base = roles.reference(findings.study, ours, [*roles.models(findings.study, own), ours])
    yield from classes.changes(ours, None if base is ours else base)
    yield from classes.confusions(ours)


def _motion(findings: Findings, own: list[Group]) -> Iterator[Block]:
    if aware := [group for group in own if (group.recipe.model.mja or group.recipe.model.mcr) and not group.is_fusion]:
        yield from learning.gates(ours := roles.main(findings.study, aware))
        yield from learning.motion(findings, ours)
