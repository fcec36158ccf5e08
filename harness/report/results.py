"""A result for each finished cell and each fusion, and results.csv."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from harness.artifacts import digest
from harness.ensembles import save_ensemble
from harness.fusion import fuse
from harness.metrics import mean_class
from harness.scores import Scores
from harness.study.plan import Cell
from harness.study.state import State


@dataclass(frozen=True)
class Result:
    experiment: str
    variant: str
    model: str
    dataset: str
    split: str
    stream: str
    seed: int
    ema: float
    drop_path: float
    trial: str
    evaluated_on: str
    top1: float
    top5: float
    mean_class: float | None
    hard_mean: float | None
    test_top1: float  # differs from top1 only for baselines, which are evaluated on held-out clips
    clips: int
    train_clips: int
    trained_on: str  # all or part of the training split
    selection: str
    synthetic: bool
    parameters: int
    minutes: float
    scores: str  # its file, below the output folder
    weights: str  # likewise its model, or its fusion's list of models
    grid: dict[str, Any]
    searched: dict[str, Any]  # the settings that a search chose


def collect(state: State) -> list[Result]:
    results: list[Result] = []
    for name in dict.fromkeys(cell.experiment for cell in state.plan.cells):
        cells = [cell for cell in state.plan.cells if cell.experiment == name]
        finished = {cell: _result(state, cell) for cell in cells if state.record(cell.key)}
        results += finished.values()
        experiment = state.plan.study.experiments.get(name)
        for group in _stream_groups(cells) if experiment and experiment.fuse else ():
            if all(cell in finished for cell in group):
                results.append(_fusion(state, {cell: finished[cell] for cell in group}))
    return results


def _measures(state: State, cell: Cell, scores: Scores) -> dict[str, Any]:
    counts, hard = scores.confusion(), [entry.index for entry in state.hard_classes(cell.key.benchmark) or ()]
    return {
        "top1": scores.top_k(1),
        "top5": scores.top_k(5),
        "mean_class": mean_class(counts),
        "hard_mean": mean_class(counts, hard),
        "clips": len(scores.ids),
    }


def _result(state: State, cell: Cell) -> Result:
    name, recipe = state.names[cell.key], cell.recipe
    record = state.records[name]
    measures = _measures(state, cell, state.scores(cell))
    return Result(
        experiment=cell.experiment,
        variant=cell.variant,
        model=recipe.model.name,
        dataset=recipe.data.dataset,
        split=recipe.data.split,
        stream=recipe.data.stream,
        seed=recipe.train.seed,
        ema=recipe.train.ema,
        drop_path=recipe.model.drop_path,
        trial=name,
        evaluated_on=record.trial.evaluated_on,
        test_top1=state.scores(cell, "test").top_k(1) if record.trial.held_out else measures["top1"],
        train_clips=record.train_clips,
        trained_on="part" if record.trial.held_out else "all",
        selection=state.plan.study.selection,
        synthetic=state.stores[recipe.data.dataset].manifest.origin.format == "synthetic",
        parameters=record.parameters,
        minutes=sum(epoch.seconds for epoch in record.history) / 60,
        scores=f"trials/{name}/{record.trial.scores_file(recipe.train.ema)}",
        weights=f"trials/{name}/{record.trial.weights_file(recipe.train.ema)}",
        grid=cell.point,
        searched=state.winners[cell.key.search] if cell.key.search else {},
        **measures,
    )


def _stream_groups(cells: list[Cell]) -> Iterator[list[Cell]]:
    """Cells that differ only in their stream."""
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(repr(cell.point | {"data.stream": None}), []).append(cell)
    yield from groups.values()


def _fusion(state: State, streams: dict[Cell, Result]) -> Result:
    first = next(iter(streams))
    experiment = state.plan.study.experiments[first.experiment]
    weights = [experiment.weight(cell.recipe.data.stream) for cell in streams]
    scores = fuse([state.scores(cell) for cell in streams], weights)
    file = f"fused/{digest([[result.scores for result in streams.values()], weights])[:10]}.parquet"
    scores.save(state.output / file)
    ensemble = file.replace(".parquet", ".json")
    save_ensemble(
        dict(zip((result.weights for result in streams.values()), weights, strict=True)), state.output / ensemble
    )
    measures = _measures(state, first, scores)
    return replace(
        streams[first],
        stream="fused",
        trial="+".join(result.trial for result in streams.values()),
        test_top1=measures["top1"],
        parameters=sum(result.parameters for result in streams.values()),
        minutes=sum(result.minutes for result in streams.values()),
        scores=file,
        weights=ensemble,
        grid=first.point | {"data.stream": "fused"},
        **measures,
    )


def to_csv(results: list[Result]) -> str:
    columns, text = [field.name for field in fields(Result)], io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_value(name, getattr(result, name)) for name in columns] for result in results)
    return text.getvalue()


def _csv_value(column: str, value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return round(value, 4) if isinstance(value, float) and column not in ("ema", "drop_path") else value
