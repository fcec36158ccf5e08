"""A study's results, as files for people and for programs. It needs the study's output alone, and no torch."""

import json
import re

from harness.files import Location, remove_partials, write_text
from harness.report import html, latex, markdown, spreadsheet, svg
from harness.report.contents import contents
from harness.report.document import Figure, Table
from harness.report.findings import Findings
from harness.report.results import to_csv

WRITTEN = "tables/.written.json"  # the tables and figures of the last report, so that none outlives its experiment


def write_report(findings: Findings) -> None:
    """For whatever has finished."""
    output, blocks = findings.output, list(contents(findings))
    findings.save_fusions()
    parts = {}
    for block in blocks:
        if isinstance(block, Table):
            parts[f"tables/{block.name}.csv"] = spreadsheet.render(block)
            parts[f"tables/{block.name}.tex"] = latex.render(block)
        elif isinstance(block, Figure):
            parts[block.file] = svg.text(svg.sheet(block.panels))
    _remove_others(output, list(parts))
    whole = {
        "results.csv": to_csv(findings.results),
        "hard_classes.json": json.dumps(_hard_classes(findings), indent=2) + "\n",
        "report.md": markdown.render(findings.title, blocks),
        "report.html": html.render(findings.title, blocks),
    }
    for name, text in (parts | whole).items():
        write_text(output / name, text)


def clear_up(output: Location) -> None:
    """After a launch that was killed while it wrote. The caller must be the output's only launch."""
    for folder in ("tables", "figures", "fused"):
        remove_partials(output / folder)


def _remove_others(output: Location, kept: list[str]) -> None:
    earlier = json.loads((output / WRITTEN).read_bytes()) if (output / WRITTEN).is_file() else []
    for name in set(earlier) - set(kept):
        if re.fullmatch(r"(tables|figures)/[\w-]+\.\w+", name):
            (output / name).unlink(missing_ok=True)
    write_text(output / WRITTEN, json.dumps(kept))


def _hard_classes(findings: Findings) -> list[dict[str, object]]:
    entries = []
    for benchmark, facts in findings.benchmarks.items():
        cells = [cell for cell in findings.outline.cells if cell.role == "baseline" and cell.benchmark == benchmark]
        if facts.hard is not None:
            selection = {"selected_on": findings.study.selection if cells else None}
            evidence = {"baselines": [cell.trial for cell in cells], "classes": [c.model_dump() for c in facts.hard]}
            entries.append(benchmark._asdict() | selection | evidence)
    return entries
