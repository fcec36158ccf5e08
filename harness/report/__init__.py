"""A study's results, as files for people and for programs. No torch."""

import json

from harness.files import write_text
from harness.report import markdown
from harness.report.results import Result, collect, to_csv
from harness.study.state import State


def write_report(state: State, failures: dict[str, str]) -> list[Result]:
    """Write results.csv, hard_classes.json and report.md for whatever has finished."""
    results = collect(state)
    write_text(state.output / "results.csv", to_csv(results))
    write_text(state.output / "hard_classes.json", json.dumps(_hard_classes(state), indent=2) + "\n")
    write_text(state.output / "report.md", markdown.render(state, results, failures))
    return results


def _hard_classes(state: State) -> list[dict[str, object]]:
    return [
        {
            "dataset": benchmark.dataset,
            "split": benchmark.split,
            "selected_on": state.plan.study.selection if state.plan.baselines(benchmark) else None,
            "baselines": [state.names[cell.key] for cell in state.plan.baselines(benchmark)],
            "classes": [entry.model_dump() for entry in hard],
        }
        for benchmark in state.plan.benchmarks
        if (hard := state.hard_classes(benchmark)) is not None
    ]
