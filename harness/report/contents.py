"""A report's sections, in order."""

import re
from collections.abc import Iterable, Iterator

from harness.report import learning, roles
from harness.report.choices import choices
from harness.report.classes import class_blocks
from harness.report.document import Block, Bullets, Figure, Heading, Paragraph, Table
from harness.report.experiments import experiment
from harness.report.findings import Findings
from harness.report.groups import Group, groups, sorted_out
from harness.report.model_tables import model_tables
from harness.report.notes import HOW_TO_READ, REPORTED, WITHOUT_COPIES, notes, stamps
from harness.report.provenance import provenance
from harness.report.rows import score_files
from harness.report.splits import split_descriptions


def contents(findings: Findings) -> Iterator[Block]:
    found = groups(findings)
    benchmarks = sorted_out(found, lambda group: group.arena)
    failures = [f"{label}: {cause}" for label, cause in findings.outline.failures.items()]
    sections: dict[str, Iterable[Block]] = {
        "Notes": [Bullets(remarks)] if (remarks := list(notes(findings))) else [],
        "Failed": [Bullets(failures)] if failures else [],
        "How the data was split": [Bullets(list(split_descriptions(findings)))],
        "Results": _results(findings, found),
        "Classes": (block for own in benchmarks for block in class_blocks(findings.study, own)),
        "Learning": learning.curves(found),
        "MJA and MCR": (block for own in benchmarks for block in _motion(findings, own)),
        "What was chosen, and where": choices(findings),
        "Provenance": provenance(findings),
    }
    yield from (Paragraph(stamp, "stamp") for stamp in stamps(findings))
    taken: set[str] = set()
    for title, section in sections.items():
        for at, block in enumerate(section):
            if at == 0:
                yield Heading(title)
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
    numbered: list[tuple[int, Block]] = []
    compared: set[str] = set()
    for number, table, shown in model_tables(findings, found):
        numbered.append((number, table))
        compared |= set(score_files(shown))
    for own in sorted_out(found, lambda group: group.cell.experiment):
        files = score_files(own)
        adds_nothing = set(files) <= compared and len(set(files)) == len(files)
        if files and (not adds_nothing or own[0].cell.experiment.startswith("ablation")):
            numbered += experiment(findings, own, found)
    if not numbered:
        return
    for text in HOW_TO_READ:
        yield Paragraph(text.format(side=findings.study.evaluate_on))
    columns = {column for _, block in numbered if isinstance(block, Table) for column in block.header}
    if "Without copies" in columns:
        yield Paragraph(WITHOUT_COPIES)
    if "Paper reports" in columns:
        yield Paragraph(REPORTED)
    yield from (block for _, block in sorted(numbered, key=lambda pair: pair[0]))


def _motion(findings: Findings, own: list[Group]) -> Iterator[Block]:
    aware = [group for group in own if group.recipe.model.mja or group.recipe.model.mcr]
    if aware and (ours := roles.main(findings.study, aware)).runs:
        yield from learning.gates(ours)
        yield from learning.motion(findings, ours)
