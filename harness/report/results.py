"""results.csv: a row for each finished cell and each fusion."""

import json
from dataclasses import dataclass, fields
from typing import Any

from harness.report.spreadsheet import as_csv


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
    test_top1: float | None  # differs from top1 only for baselines, which are evaluated on held-out clips
    clips: int
    train_clips: int
    trained_on: str  # all or part of the training split
    selection: str
    synthetic: bool
    parameters: int
    flops: int | None
    minutes: float
    scores: str  # its file, below the output folder
    weights: str  # likewise its model, or its fusion's list of models
    grid: dict[str, Any]
    searched: dict[str, Any]  # the settings that a search chose
    top1_without_copies: float | None  # only where some test clips are copies of training clips


def to_csv(results: list[Result]) -> str:
    columns = [field.name for field in fields(Result)]
    return as_csv([columns, *([_value(name, getattr(result, name)) for name in columns] for result in results)])


def _value(column: str, value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return round(value, 4) if isinstance(value, float) and column not in ("ema", "drop_path") else value
