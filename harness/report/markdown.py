"""report.md."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from harness.report.notes import notes, stamps
from harness.report.results import Result
from harness.report.tables import Table, tables
from harness.study.plan import Benchmark
from harness.study.spec import BASELINES
from harness.study.state import State


def text(value: object) -> str:
    """Escaped so that it shows as typed. An underscore inside a word is already plain."""
    special = r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(str(value).split()))


def render(state: State, results: list[Result], failures: dict[str, str]) -> str:
    blocks = [f"# {text(state.output.name)}", *(f"> **{text(stamp)}**" for stamp in stamps(state))]
    blocks.append(
        "Accuracy is in per cent, after the last epoch, on the test split unless a column says otherwise. "
        "Several seeds or folds are given as mean ± standard deviation. results.csv has every finished cell."
    )
    by_experiment = {table.experiment: table for table in tables(results)}
    baselines = by_experiment.pop(BASELINES, None)
    for table in by_experiment.values():
        blocks += [f"## {text(table.experiment)}", *_experiment(table), *_fusion_weights(state, table)]
    if variants := _list(_variants(state)):
        blocks += ["## Variants", variants]
    if state.plan.study.hard_classes:
        blocks += ["## Hard classes", *_hard_classes(state, baselines)]
    if state.contests:
        blocks += ["## Searches", *_searches(state)]
    if failures:
        blocks += ["## Failed", _list(f"{label}: {cause}" for label, cause in failures.items())]
    if remarks := _list(notes(state)):
        blocks += ["## Notes", remarks]
    blocks += ["## Provenance", *_provenance(state)]
    return "\n\n".join(blocks) + "\n"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int) -> str:
    rule = ["---" if column < labels else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(map(text, row))} |" for row in (header, rule, *rows))


def _experiment(table: Table) -> list[str]:
    return [f"On {text(table.benchmarks)}.", _table(table.header, table.rows, table.labels)]


def _fusion_weights(state: State, table: Table) -> Iterator[str]:
    experiment = state.plan.study.experiments[table.experiment]
    if experiment.fuse:
        weights = (f"{stream} {experiment.weight(stream):g}" for stream in experiment.grid["data.stream"])
        yield f"Fusion is a sum of softmax scores with fixed weights: {', '.join(weights)}."


def _variants(state: State) -> Iterator[str]:
    for name in dict.fromkeys(cell.variant for cell in state.plan.cells if cell.variant):
        changes = ", ".join(f"{key}={value}" for key, value in state.plan.study.variants[name].items())
        yield f"{name}: {changes or 'the recipe itself'}"


def _hard_classes(state: State, baselines: Table | None) -> Iterator[str]:
    study = state.plan.study
    rule = study.hard_classes
    assert rule is not None
    if rule.classes is not None:
        yield f"Listed in the study, and sampled with weight {rule.weight:g}: {text(', '.join(rule.classes))}."
        return
    clips = "test clips" if study.selection == "test" else "clips held out of the training split"
    yield (
        f"A class is hard if the baselines get less than {100 * rule.accuracy_below:g}% of it right, and "
        f"give at least {100 * rule.confusion_at_least:g}% of it to one other class, on {clips}. "
        f"The other trainings sample hard classes with weight {rule.weight:g}."
    )
    for benchmark in state.plan.benchmarks:
        yield from _found(state, benchmark)
    if baselines:
        yield "### Baselines"
        if study.selection == "validation":
            yield "These are **trained on part of the data**. Their test figures only show the spread between runs."
        yield from _experiment(baselines)


def _found(state: State, benchmark: Benchmark) -> Iterator[str]:
    hard = state.hard_classes(benchmark)
    if not hard:
        outcome = "the baselines have not finished" if hard is None else "no class is hard, so sampling is uniform"
        yield f"On {text(benchmark)}, {outcome}."
        return
    rows = [(c.name, c.confused_with, f"{c.accuracy:.1f}", f"{c.confusion:.1f}") for c in hard]
    yield f"On {text(benchmark)}:"
    yield _table(("Class", "Most confused with", "Accuracy", "Confusion"), rows, labels=2)


def _searches(state: State) -> Iterator[str]:
    yield (
        "Candidates train on part of the training split and are scored on the rest, never on the test split. "
        "Only each winner is then trained in full and tested. The figures below chose it, and are not results."
    )
    for contest in dict.fromkeys(state.contests.values()):
        count = Counter(contest.outcome(entry).status for entry in contest.entries)
        outcomes = ", ".join(f"{count[status]} {status}" for status in ("finished", "stopped", "failed"))
        folds = f"{len(contest.folds)} folds of" if len(contest.folds) > 1 else "a tenth of"
        yield f"### {text(contest.label)}, on {text(contest.cell.key.benchmark)}"
        yield (
            f"{contest.size} candidates ({contest.search.algorithm}, with ASHA): {outcomes}. "
            f"Held out: {folds} the training split, by {contest.held_out_by}."
        )
        keys = list(contest.search.ranges)
        rows = [
            (
                "finalist" if place else "winner",
                *(contest.ledger.candidates[number][key] for key in keys),
                f"{top1:.2f}",
            )
            for place, (number, top1) in enumerate(contest.standings().items())
        ]
        yield _table(("", *keys, "Held-out top-1"), rows, labels=1) if rows else "It has no winner yet."


def _provenance(state: State) -> Iterator[str]:
    data = []
    for dataset, split in state.plan.benchmarks:
        store = state.stores[dataset]
        manifest = store.manifest
        data.append((dataset, split, manifest.origin.format, manifest.fingerprint, *store.counts(split)))
    yield _table(("Dataset", "Split", "Format", "Fingerprint", "Training clips", "Test clips"), data, labels=4)
    records = list({state.names[key]: r for key in state.plan.trainings if (r := state.record(key))}.values())
    minutes = sum(epoch.seconds for record in records for epoch in record.history) / 60
    environments = (", ".join(map(" ".join, (r.environment | {"code": r.code}).items())) for r in records)
    recipe = ", ".join(f"{key}={value}" for key, value in state.plan.study.recipe.flat().items() if value is not None)
    yield _list(
        [
            f"Cells: {len(state.plan.cells)}. Trainings: {len(records)}, which took {minutes:,.1f} minutes in all.",
            *(f"Ran with {environment}." for environment in dict.fromkeys(environments)),
            f"Recipe, before variants and grids: {recipe}.",
        ]
    )
