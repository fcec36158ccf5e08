"""A table for each experiment, in which seeds and folds collapse to mean and standard deviation."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from harness.report.results import Result

MEASURES = {"top1": "Top-1", "top5": "Top-5", "mean_class": "Mean class", "hard_mean": "Hard classes"}
HELD_OUT_MEASURES = {
    "top1": "Held-out top-1",
    "hard_mean": "Held-out hard classes",
    "test_top1": "Test top-1",
}


class Table(NamedTuple):
    experiment: str
    benchmarks: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many of the columns name the row; the rest are figures


def tables(results: Sequence[Result]) -> list[Table]:
    experiments = dict.fromkeys(result.experiment for result in results)
    return [_table([result for result in results if result.experiment == name]) for name in experiments]


def _table(results: list[Result]) -> Table:
    keys = [key for key in results[0].grid if key != "train.seed"]
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        place = (_folds_as_one(key, str(result.grid[key]), results) for key in keys)
        groups.setdefault(tuple(place) or (result.model,), []).append(result)
    offered = HELD_OUT_MEASURES if results[0].evaluated_on == "validation" else MEASURES
    measures = [name for name in offered if any(getattr(result, name) is not None for result in results)]
    header = [*(keys or ["model"]), *(offered[name] for name in measures), "Runs"]
    rows = [
        [
            *place,
            *(summary([getattr(result, name) for result in group]) for name in measures),
            str(len(group)),
        ]
        for place, group in groups.items()
    ]
    benchmarks = dict.fromkeys(
        f"{result.dataset} {result.split}" + " (synthetic data)" * result.synthetic for result in results
    )
    return Table(results[0].experiment, ", ".join(benchmarks), header, rows, labels=len(keys) or 1)


def _folds_as_one(key: str, value: str, results: list[Result]) -> str:
    several = key == "data.split" and any(result.split != results[0].split for result in results)
    return "folds" if several and re.fullmatch(r"fold\d+", value) else value


def summary(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return f"{known[0]:.2f}" if known else "–"
    return f"{statistics.mean(known):.2f} ± {statistics.stdev(known):.2f}"
