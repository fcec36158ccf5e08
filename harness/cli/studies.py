"""How a study's plan is shown."""

from harness.cli.conventions import print_json
from harness.cli.tables import print_table
from harness.study.estimate import Estimate
from harness.study.state import State
from harness.terminal import stdout
from harness.trial import decay_label


def _counts(state: State) -> dict[str, int]:
    plan = state.plan
    return {"cells": len(plan.cells), "trainings": len(plan.trainings), "pending": len(state.pending())}


def show_plan(state: State, estimate: Estimate | None, as_json: bool) -> None:
    plan, pending = state.plan, set(state.pending())
    trainings = [
        {
            "trial": state.names.get(key),
            "cells": [cell.label for cell in cells],
            "decays": plan.decays(key),
            "after_baselines": key.weighted and bool(plan.baselines(key.benchmark)),
            "after_search": state.awaits_search(key),
            "status": "pending" if key in pending else "finished",
            "hours": estimate and estimate.trainings.get(key),
            "recipe": cells[0].recipe.model_dump(),
        }
        for key, cells in plan.trainings.items()
    ]
    if as_json:
        print_json(
            _counts(state)
            | {"hours": estimate and estimate.hours, "plan": trainings, "from_old_code": state.from_old_code()}
        )
        return
    rows = [
        (
            "\n".join(cell.label for cell in cells),
            f"{cells[0].recipe.model.name} {cells[0].recipe.data.stream}",
            " ".join(map(decay_label, plan.decays(key))),
            _duration(estimate.trainings[key]) if estimate and key in pending else str(training["status"]),
        )
        for (key, cells), training in zip(plan.trainings.items(), trainings, strict=True)
    ]
    print_table(", ".join(map(str, plan.benchmarks)), ("Cells", "Training", "EMA", "Status"), rows, labels=4)
    for cell in plan.searches.values():
        if state.awaits_search(cell.key):
            search = plan.search(cell)
            count, varied = search.size(cell.recipe), ", ".join(search.ranges)
            stdout.print(
                f"\n{cell.search_label} waits for a search of {count} candidates over {varied}", soft_wrap=True
            )
    stdout.print("\n{cells} cells, {trainings} trainings, {pending} pending".format(**_counts(state)))
    if estimate:
        stdout.print(f"About {_duration(estimate.hours)} on this machine")


def _duration(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 1 else f"{60 * hours:.1f} min"
