"""How the networks learnt: their curves, their gates, and what MJA and MCR make of each class."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from harness import motion_maps
from harness.artifacts import Epoch
from harness.report.charts import COLOURS, Series, line_chart
from harness.report.document import Figure
from harness.report.findings import Findings
from harness.report.groups import Group, sorted_out, varied
from harness.report.skeletons import motion_panel

GATES = {"mja_gamma": "γ (MJA)", "mcr_delta": "δ (MCR)"}
MOST_POINTS = 200  # on a curve


def curves(groups: Sequence[Group]) -> Iterator[Figure]:
    for own in sorted_out(
        (g for g in groups if g.runs and not g.is_fusion), lambda group: (group.cell.experiment, group.arena)
    ):
        name, shown = own[0].cell.experiment, own[: len(COLOURS)]
        keys = varied(own)
        labels = {g: ", ".join(str(g.settings[key]) for key in keys) or g.name for g in shown}
        losses = [Series(labels[g], _by_epoch(g, lambda epoch, _: epoch.loss)) for g in shown]
        top1 = [Series(labels[g], _by_epoch(g, lambda epoch, decay: epoch.top1.get(decay))) for g in shown]
        side = own[0].runs[0].result.evaluated_on.capitalize()
        panels = [line_chart("Training", "Epoch", "Loss", losses), line_chart(side, "Epoch", "Top-1, %", top1)]
        caption = f"On {own[0].benchmark}, by {' and '.join(keys)}." if keys else f"On {own[0].benchmark}."
        if any(len(group.runs) > 1 for group in shown):
            caption += " Means over the runs."
        if len(own) > len(shown):
            caption += f" The first {len(shown)} of {len(own)} rows."
        yield Figure(f"learning-{name}-{own[0].arena}", f"Learning curves: {name}", caption, panels)


def _by_epoch(group: Group, figure: Callable[[Epoch, float], float | None]) -> dict[int, float]:
    found: dict[int, list[float]] = {}
    for run in group.runs:
        for epoch in run.record.history:
            if (value := figure(epoch, run.result.ema)) is not None:
                found.setdefault(epoch.epoch, []).append(value)
    epochs = sorted(found, reverse=True)
    return {epoch: fmean(found[epoch]) for epoch in reversed(epochs[:: -(-len(epochs) // MOST_POINTS)])}


def gates(group: Group) -> Iterator[Figure]:
    series = []
    for gate, name in GATES.items():
        runs = [
            {int(key[-2:]): v for key, v in run.record.history[-1].gates.items() if key.startswith(gate)}
            for run in group.runs
        ]
        if blocks := {block: [run[block] for run in runs if block in run] for block in runs[0]}:
            ranges = [(min(values), max(values)) for values in blocks.values()] if len(runs) > 1 else []
            series.append(Series(name, {block: fmean(values) for block, values in blocks.items()}, ranges))
    if series:
        caption = f"{group.subject}, on {group.benchmark}, after the last epoch. Both start at 0."
        if len(group.runs) > 1:
            caption += " Bars span the runs."
        yield Figure(f"gates-{group.arena}", "γ and δ by block", caption, [line_chart("", "Block", "Value", series)])


def motion(findings: Findings, group: Group) -> Iterator[Figure]:
    run, task = group.runs[0], group.facts.task
    if not (path := findings.output / "trials" / run.result.trial / motion_maps.FILE).is_file():
        return
    maps = motion_maps.read_motion_maps(path)
    notes = [
        f"{group.subject}, on {run.cell.benchmark}, seed {run.result.seed}: means over the "
        f"first person in up to {motion_maps.CLIPS_PER_CLASS} test clips of each class."
    ]
    if gate := maps.gates.get("mja"):
        effect = "amplified" if gate.value > 0 else "damped, since γ is negative"
        notes.append(
            f"On the skeleton is MJA's weight w in block {gate.block}, whose γ of {gate.value:.3g} is the largest in "
            f"size. Red joints have more than an even share, and are {effect}."
        )
    if gate := maps.gates.get("mcr"):
        notes.append(
            f"The matrix is MCR's S in block {gate.block}, whose δ of {gate.value:.3g} is the largest in size. A row "
            f"gathers from the dark columns. The joints are in this order: {', '.join(task.layout.joints)}."
        )
    notes.append("Each panel has its own scale, and gives its range as multiples of an even share.")
    panels = [
        motion_panel(task.classes[label], task, found, group.recipe.model.people == "together")
        for label, found in maps.classes.items()
    ]
    yield Figure(f"motion-{group.arena}", "MJA and MCR by class", " ".join(notes), panels)
