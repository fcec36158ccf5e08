"""A row of a table: the runs of an experiment that differ only in seed or fold."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.catalogue import CTR_GCN_FAMILY, SWITCHES
from harness.config import Recipe
from harness.report.findings import Findings, Run
from harness.report.statistics import Accuracy, Hits, accuracy
from harness.study.outline import BenchmarkFacts, CellFacts
from harness.study.plan import Benchmark

NOT_SETTINGS = ("data.dataset", "data.split", "train.seed")
TWO_STREAMS = {"joint", "bone"}


def arena(benchmark: Benchmark) -> Benchmark:
    """A dataset's folds count as one benchmark."""
    return benchmark._replace(split="folds") if re.fullmatch(r"fold\d+", benchmark.split) else benchmark


@dataclass(eq=False)
class Group:
    cell: CellFacts  # the first
    facts: BenchmarkFacts
    stream: str  # or the name of a fusion
    tested: bool  # or only validated
    planned: list[CellFacts] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # those that have finished
    hard: list[frozenset[int]] = field(default_factory=list)  # each planned cell's hard classes

    @property
    def recipe(self) -> Recipe:
        return self.cell.recipe

    @property
    def settings(self) -> dict[str, Any]:
        """Its place in the grid."""
        point = {key: value for key, value in self.cell.point.items() if key not in NOT_SETTINGS}
        return point | ({"data.stream": self.stream} if "data.stream" in point else {})

    @property
    def arena(self) -> Benchmark:
        return arena(self.cell.benchmark)

    @property
    def benchmark(self) -> str:
        splits = {cell.benchmark.split for cell in self.planned}
        name = f"{self.arena.dataset}, {len(splits)} folds" if len(splits) > 1 else str(self.cell.benchmark)
        return name + " (synthetic data)" * (self.facts.format == "synthetic")

    @property
    def is_fusion(self) -> bool:
        return self.stream != self.recipe.data.stream

    @property
    def network(self) -> str:
        """The model's name, and how its modules differ from those that the name stands for."""
        model = self.recipe.model
        usual = CTR_GCN_FAMILY.get(model.name, set())
        changed = (f" {'−' if s in usual else '+'} {s.upper()}" for s in SWITCHES if getattr(model, s) != (s in usual))
        return model.name + "".join(changed) + " with mean pooling" * (model.descriptor == "mean")

    @property
    def name(self) -> str:
        variant = self.settings.get("variant", self.network)
        return self.network if variant == self.network else f"{self.network} ({variant})"

    @property
    def subject(self) -> str:
        """For a caption."""
        return f"{self.name}, {self.stream} stream" + f" ({self.size})" * (len(self.runs) < len(self.planned))

    @property
    def trials(self) -> set[str]:
        return {trial for run in self.runs for trial in run.result.trial.split("+")}

    @property
    def backbone(self) -> str:
        return "ctr_gcn" if self.recipe.model.name in CTR_GCN_FAMILY else self.recipe.model.name

    @property
    def size(self) -> str:
        """What its spread is over."""
        counts = {
            "folds": len({cell.benchmark for cell in self.planned}),
            "seeds": len({cell.recipe.train.seed for cell in self.planned}),
        }
        whole = " × ".join(f"{count} {name}" for name, count in counts.items() if count > 1) or "1 seed"
        if not self.runs:
            return "not finished"
        return whole if len(self.runs) == len(self.planned) else f"{len(self.runs)} of {whole}"

    @functools.cached_property
    def _sorted(self) -> list[tuple[Run, NDArray[np.int64], NDArray[np.bool_]]]:
        ordered = [run.scores.sorted_by_id() for run in self.runs]
        return [
            (run, s.labels, s.probabilities.argmax(axis=1) == s.labels)
            for run, s in zip(self.runs, ordered, strict=True)
        ]

    def hits(self, label: int | None = None) -> Hits:
        """On all clips, or those of one class."""
        found: dict[str, dict[int, NDArray[np.bool_]]] = {}
        for run, labels, right in self._sorted:
            if len(chosen := right if label is None else right[labels == label]):
                found.setdefault(run.clips, {})[run.result.seed] = chosen
        return found

    def top1(self, label: int | None = None) -> Accuracy | None:
        seeds = [list(by_seed.values()) for by_seed in self.hits(label).values()]
        runs = [100 * float(right.mean()) for split in seeds for right in split]
        return accuracy(runs, sum(len(split[0]) for split in seeds)) if runs else None

    @functools.cached_property
    def confusion(self) -> NDArray[np.float64]:
        """Summed over folds, and averaged over seeds."""
        splits = [run.clips for run in self.runs]
        each = (run.scores.confusion() / splits.count(run.clips) for run in self.runs)
        return sum(each, np.zeros((len(self.facts.task.classes),) * 2))

    def mean_class(self) -> Accuracy | None:
        return self._over_classes([run.result.mean_class for run in self.runs], range(len(self.confusion)))

    def hard_mean(self) -> Accuracy | None:
        return self._over_classes([run.result.hard_mean for run in self.runs], frozenset().union(*self.hard))

    def _over_classes(self, runs: Sequence[float | None], classes: Iterable[int]) -> Accuracy | None:
        """Rare classes weigh as much as common ones, so the interval is that of fewer clips."""
        sizes = [size for label in classes if (size := self.confusion[label].sum())]
        known = [run for run in runs if run is not None]
        return accuracy(known, len(sizes) ** 2 / sum(1 / size for size in sizes)) if known and sizes else None


def groups(findings: Findings) -> list[Group]:
    """Finished or not. Where more than joint and bone are fused, those two are also fused alone."""
    made: dict[str, Group] = {}

    def add(cell: CellFacts, stream: str, run: Run | None) -> None:
        group = Group(cell, findings.benchmarks[cell.benchmark], stream, findings.study.evaluate_on == "test")
        group = made.setdefault(repr([cell.experiment, group.arena, group.settings]), group)
        group.planned.append(cell)
        group.hard.append(frozenset(entry.index for entry in findings.benchmarks[cell.benchmark].hard or ()))
        group.runs += [run] if run else []

    singles = {id(run.cell): run for run in findings.singles}
    fusions = {id(run.cell): run for run in findings.fusions}
    for cell in findings.outline.cells:
        if cell.role == "result":
            add(cell, cell.recipe.data.stream, singles.get(id(cell)))
    for cells in findings.stream_sets():
        two = [cell for cell in cells if cell.recipe.data.stream in TWO_STREAMS]
        if len(two) == 2 < len(cells):
            add(two[0], "joint + bone", findings.fused_run(two))
        add(cells[0], f"{len(cells)} streams fused", fusions.get(id(cells[0])))
    return list(made.values())


def sorted_out(found: Iterable[Group], key: Callable[[Group], Hashable]) -> list[list[Group]]:
    """In the order of their first members."""
    heaps: dict[Hashable, list[Group]] = {}
    for group in found:
        heaps.setdefault(key(group), []).append(group)
    return list(heaps.values())


def varied(found: Sequence[Group]) -> list[str]:
    """The keys of the grid in which the groups of one experiment differ."""
    return [key for key in found[0].settings if len({repr(group.settings[key]) for group in found}) > 1]
