"""What the harness chose, and on which clips: hard classes, search winners and fusion weights."""

from collections.abc import Iterator

from harness.report.document import Block, Heading, Number, Paragraph, Table, number
from harness.report.findings import Findings
from harness.report.rows import Row
from harness.report.statistics import accuracy
from harness.study.spec import PAPER_HARD_CLASSES


def choices(findings: Findings) -> Iterator[Block]:
    yield Paragraph("Every row reports its last epoch. No checkpoint or epoch was chosen by its accuracy.")
    yield from _hard_classes(findings)
    yield from _baselines(findings)
    yield from _searches(findings)
    yield from _fusion_weights(findings)


def _hard_classes(findings: Findings) -> Iterator[Block]:
    if not (rule := findings.study.hard_classes):
        return
    yield Heading("Hard classes", 3)
    if rule.datasets is not None:
        yield Paragraph(f"These apply to {', '.join(rule.datasets)}. Other datasets are sampled uniformly.")
    if rule.classes is not None:
        yield Paragraph(f"Listed in the study, and sampled with weight {rule.weight:g}: {', '.join(rule.classes)}.")
        if rule.classes == PAPER_HARD_CLASSES:
            yield Paragraph("This is the paper's list, which its authors chose on the test split of NTU60.")
        return
    clips = "test clips" if findings.study.selection == "test" else "clips held out of the training split"
    yield Paragraph(
        f"A class is hard if the baselines get less than {100 * rule.accuracy_below:g}% of it right, and give at least "
        f"{100 * rule.confusion_at_least:g}% of it to one other class, on {clips}. "
        f"The other trainings sample hard classes with weight {rule.weight:g}."
    )
    for benchmark, facts in findings.benchmarks.items():
        if facts.hard:
            rows = [(c.name, c.confused_with, number(c.accuracy), number(c.confusion)) for c in facts.hard]
            header = ("Class", "Most confused with", "Accuracy", "Confusion")
            yield Table(
                f"hard-{benchmark}", f"Hard classes of {benchmark}", f"In per cent of the {clips}.", header, rows
            )
        elif rule.covers(benchmark.dataset):
            outcome = (
                "the baselines have not finished" if facts.hard is None else "no class is hard, so sampling is uniform"
            )
            yield Paragraph(f"On {benchmark}, {outcome}.")


def _baselines(findings: Findings) -> Iterator[Block]:
    rows: list[Row] = []
    for benchmark, facts in findings.benchmarks.items():
        if own := [run.result for run in findings.baselines if run.cell.benchmark == benchmark]:
            held_out = {one.trial: one for one in own if one.evaluated_on == "validation"}.values()
            clips = len({id for run in findings.baselines if run.result in held_out for id in run.scores.ids})
            row: Row = {"Benchmark": str(benchmark), "Model": own[0].model}
            row["Held-out top-1"] = accuracy([one.top1 for one in held_out], clips) if held_out else None
            rows.append(
                row | {"Test top-1": accuracy([one.test_top1 or 0 for one in own], facts.test), "Seeds": str(len(own))}
            )
    if rows:
        caption = "Their test figures only show the spread between runs."
        if findings.study.selection == "validation":
            caption = f"These are trained on part of the data. {caption}"
        yield Table.of("baselines", "Baselines", caption, rows)


def _searches(findings: Findings) -> Iterator[Block]:
    if findings.outline.searches:
        yield Heading("Searches", 3)
        text = "Candidates train on part of the training split and are scored on the rest, never on the test split."
        if findings.study.evaluate_on == "test":
            text += " Only each winner is then trained in full and tested."
        yield Paragraph(f"{text} The figures below chose the winner, and are not results.")
    for search in findings.outline.searches:
        outcomes = ", ".join(f"{search.outcomes.get(kind, 0)} {kind}" for kind in ("finished", "stopped", "failed"))
        title = f"{search.label}, on {search.benchmark}"
        folds = f"{search.folds} folds" if search.folds > 1 else "a tenth"
        caption = (
            f"{search.size} candidates ({search.algorithm}, with ASHA): {outcomes}. "
            f"Held out: {folds} of the training split, by {search.held_out_by}."
        )
        rows: list[Row] = [
            {
                "Place": "finalist" if place else "winner",
                **{key: str(value) for key, value in settings.items()},
                "Held-out top-1": Number(top1, ".2f"),
            }
            for place, (settings, top1) in enumerate(search.standings)
        ]
        name = f"{search.label}-{search.benchmark}"
        yield Table.of(name, title, caption, rows) if rows else Paragraph(f"{title}: {caption} It has no winner yet.")


def _fusion_weights(findings: Findings) -> Iterator[Block]:
    rows: list[Row] = [
        {
            "Experiment": run.cell.experiment,
            "Benchmark": str(run.cell.benchmark),
            "Cell": ", ".join(f"{k}={v}" for k, v in run.cell.point.items() if not k.startswith("data.")) or None,
            **{member.result.stream: Number(weight, ".3f") for member, weight in run.members},
        }
        for run in findings.fusions
        if findings.study.experiments[run.cell.experiment].fit_weights
    ]
    if rows:
        caption = "Fitted to the scores of twin trainings on clips that they held out of the training split."
        yield Table.of("fusion-weights", "Fusion weights", caption, rows)
