"""A study's results, as files for people and for programs. It needs the study's output alone, and no torch."""

import json
from collections.abc import Sequence

from harness.files import Location, files_in, remove_partials
from harness.report import html, latex, markdown, spreadsheet, svg
from harness.report.contents import contents
from harness.report.document import Figure, Table
from harness.report.findings import Findings
from harness.report.ownership import Written, kept_copies
from harness.report.results import to_csv
from harness.study.lookup import find_outline
from harness.study.outline import FILE, STUDIES, put_on_top, read_outline, study_settings


def write_report(findings: Findings) -> None:
    """Write the report of whatever has finished, at the top of the study's output."""
    blocks = list(contents(findings))
    texts = {}
    for block in blocks:
        if isinstance(block, Table):
            texts[f"tables/{block.name}.csv"] = spreadsheet.render(block)
            texts[f"tables/{block.name}.tex"] = latex.render(block)
        elif isinstance(block, Figure):
            texts[block.file] = svg.text(svg.sheet(block.panels))
    texts["results.csv"] = to_csv(findings.results)
    texts["hard_classes.json"] = json.dumps(_hard_classes(findings), indent=2) + "\n"
    texts["report.md"] = markdown.render(findings.title, blocks)
    texts["report.html"] = html.render(findings.title, blocks)
    for name, copy in kept_copies(findings.study).items():
        texts[copy] = texts[name]
    findings.save_fusions()
    Written(findings.output).replace_report(texts)


def rebuild_report(study: Location, overrides: Sequence[str]) -> Findings:
    """Write the report of a study that has been launched, given as its file or its folder."""
    output, outline = find_outline(study, overrides)
    Written(output).require_own([FILE])
    on_top = read_outline(output)
    findings = Findings(output, outline)
    write_report(findings)
    if on_top is None or study_settings(on_top.study) != study_settings(outline.study):
        put_on_top(output, outline)
    return findings


def clear_up(output: Location) -> None:
    """Delete what a killed launch was writing. The caller must be the output's only launch."""
    for folder in ("tables", "figures", "fused"):
        remove_partials(output / folder)
    for folder in {file.partition("/")[0] for file in files_in(output / STUDIES)}:
        remove_partials(output / STUDIES / folder)


def _hard_classes(findings: Findings) -> list[dict[str, object]]:
    entries = []
    for benchmark, facts in findings.benchmarks.items():
        cells = [cell for cell in findings.outline.cells if cell.role == "baseline" and cell.benchmark == benchmark]
        if facts.hard is not None:
            selection = {"selected_on": findings.study.selection if cells else None}
            evidence = {"baselines": [cell.trial for cell in cells], "classes": [c.model_dump() for c in facts.hard]}
            entries.append(benchmark._asdict() | selection | evidence)
    return entries
