"""How a study's results are shown."""

from dataclasses import asdict

from harness.cli.conventions import print_json
from harness.cli.tables import print_table
from harness.files import Location
from harness.report.document import shown
from harness.report.findings import Findings
from harness.report.groups import Group, groups, sorted_out, varied
from harness.report.notes import stamps
from harness.terminal import stdout


def show_results(findings: Findings, output: Location, as_json: bool, trained: int = 0) -> None:
    """`output` is as the user gave it."""
    if as_json:
        cells = findings.outline.cells
        counts = {"cells": len(cells), "trainings": len({cell.training for cell in cells}), "trained": trained}
        counts["pending"] = len({cell.training for cell in cells if not findings.record(cell)})
        files = {"report": str(output / "report.md"), "html": str(output / "report.html")}
        print_json(
            counts | files | {"failed": findings.outline.failures, "results": list(map(asdict, findings.results))}
        )
        return
    for own in sorted_out(groups(findings), lambda group: (group.cell.experiment, group.arena)):
        if any(group.runs for group in own):
            _show_experiment(own)
    stdout.print()
    for stamp in stamps(findings):
        stdout.print(stamp, style="yellow", soft_wrap=True)
    stdout.print(f"Report: {output / 'report.html'}", soft_wrap=True)


def _show_experiment(own: list[Group]) -> None:
    keys = varied(own)
    has_copies = any(group.top1_without_copies() for group in own)
    header = [*(keys or ["model"]), "Top-1", "95% interval"]
    if has_copies:
        header.append("Without copies")
    header += ["Mean class", "Runs"]
    rows = []
    for group in own:
        row = [str(group.settings[key]) for key in keys] or [group.network]
        row += shown(group.top1())
        if has_copies:
            row.append(shown(group.top1_without_copies())[0])
        row += [shown(group.mean_class())[0], group.size]
        rows.append(row)
    print_table(f"{own[0].cell.experiment}, on {own[0].benchmark}", header, rows, labels=len(keys) or 1)
