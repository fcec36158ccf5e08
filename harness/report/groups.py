"""A row of a table: the runs of an experiment that differ only in seed or fold."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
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
from harness.study.spec import Study

NOT_SETTINGS = ("data.dataset", "data.split", "train.seed")
TWO_STREAMS = {"joint", "bone"}
PARTIAL_FUSION = "joint + bone"
# The keys of a grid that say which model a cell is, and which its name shows. The others say how it is trained.
MODEL_KEYS = {"variant", "model.name", "model.descriptor", *(f"model.{switch}" for switch in SWITCHES)}


def arena(benchmark: Benchmark) -> Benchmark:
    """A dataset's folds count as one benchmark."""
    return benchmark._replace(split="folds") if re.fullmatch(r"fold\d+", benchmark.split) else benchmark


@dataclass(eq=False)
class Group:
    cell: CellFacts  # the first
    facts: BenchmarkFacts
    stream: str  # or the name of a fusion
    tested: bool  # or only validated
    conditions: dict[str, Any]  # where its grid or a search departs from how the study trains its model
    is_swept: bool  # whether one of those departures is one value among several
    planned: list[CellFacts] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # those that have finished
    hard: list[frozenset[int]] = field(default_factory=list)  # each planned cell's hard classes
    copies: dict[Benchmark, list[str]] = field(default_factory=dict)  # the test clips that copy a training clip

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
        return f"{name} (synthetic data)" if self.facts.format == "synthetic" else name

    @property
    def is_fusion(self) -> bool:
        return self.stream != self.recipe.data.stream

    @property
    def network(self) -> str:
        """The model's name, and how its modules differ from those that the name stands for."""
        model = self.recipe.model
        usual = CTR_GCN_FAMILY.get(model.name, set())
        name = model.name
        for switch in SWITCHES:
            is_on = bool(getattr(model, switch))  # a user's network leaves its switches unset
            if is_on and switch not in usual:
                name += f" + {switch.upper()}"
            elif not is_on and switch in usual:
                name += f" − {switch.upper()}"
        if model.descriptor == "mean":
            name += " with mean pooling"
        return name

    @property
    def name(self) -> str:
        variant = self.settings.get("variant", self.network)
        return self.network if variant == self.network else f"{self.network} ({variant})"

    @property
    def subject(self) -> str:
        """What it is, for a caption."""
        parts = [self.name, self.stream if self.is_fusion else f"{self.stream} stream", *self.condition_labels]
        text = ", ".join(parts)
        return f"{text} ({self.size})" if len(self.runs) < len(self.planned) else text

    @property
    def condition_labels(self) -> list[str]:
        """Its conditions for a caption, which names the stream itself."""
        return [f"{key}={value}" for key, value in self.conditions.items() if key != "data.stream"]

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

    def top1_without_copies(self) -> Accuracy | None:
        """Top-1 on the test clips that are no copies of training clips. None if there are no copies, or only copies."""
        if not self.tested or not any(self.copies.values()):
            return None
        runs = []
        clips = {}
        for run in self.runs:
            originals = run.scores.without(self.copies[run.cell.benchmark])
            if len(originals.ids):
                runs.append(originals.top_k(1))
                clips[run.clips] = len(originals.ids)
        return accuracy(runs, sum(clips.values())) if runs else None

    def untested_classes(self) -> list[str]:
        """The classes of which no finished run was scored on any clip."""
        if not self.runs:
            return []
        return [name for name, row in zip(self.facts.task.classes, self.confusion, strict=True) if not row.any()]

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
    study = findings.study
    made: dict[str, Group] = {}

    def add(cell: CellFacts, stream: str, run: Run | None) -> None:
        facts = findings.benchmarks[cell.benchmark]
        conditions = _conditions(study, cell)
        grid = study.experiments[cell.experiment].grid
        is_swept = any(len(grid.get(key, ())) > 1 for key in conditions if key != "data.stream")
        group = Group(cell, facts, stream, study.evaluate_on == "test", conditions, is_swept)
        group = made.setdefault(repr([cell.experiment, group.arena, group.settings]), group)
        group.planned.append(cell)
        group.hard.append(frozenset(entry.index for entry in facts.hard or ()))
        group.copies[cell.benchmark] = facts.copies
        if run:
            group.runs.append(run)

    singles = {id(run.cell): run for run in findings.singles}
    fusions = {id(run.cell): run for run in findings.fusions}
    for cell in findings.outline.cells:
        if cell.role == "result":
            add(cell, cell.recipe.data.stream, singles.get(id(cell)))
    for cells in findings.stream_sets():
        two = [cell for cell in cells if cell.recipe.data.stream in TWO_STREAMS]
        if len(two) == 2 < len(cells):
            add(two[0], PARTIAL_FUSION, findings.fused_run(two))
        add(cells[0], f"{len(cells)} streams fused", fusions.get(id(cells[0])))
    return list(made.values())


def _conditions(study: Study, cell: CellFacts) -> dict[str, Any]:
    """The settings in which a cell's grid departs from the study's recipe for its model, and its search."""
    changes = dict(study.variants.get(cell.point.get("variant", ""), {}))
    changes |= {key: value for key, value in cell.point.items() if key in MODEL_KEYS and key != "variant"}
    recipe = study.recipe.changed(changes)
    with suppress(ValueError):  # the model may be valid only with the grid's other settings
        recipe = recipe.resolved()
    usual = recipe.flat()
    actual = cell.recipe.flat()
    conditions = {}
    for key, value in cell.point.items():
        if key not in MODEL_KEYS and key not in NOT_SETTINGS and actual[key] != usual[key]:
            conditions[key] = value
    if study.experiments[cell.experiment].search:
        conditions["search"] = cell.experiment
    return conditions


def sorted_out(found: Iterable[Group], key: Callable[[Group], Hashable]) -> list[list[Group]]:
    """In the order of their first members."""
    heaps: dict[Hashable, list[Group]] = {}
    for group in found:
        heaps.setdefault(key(group), []).append(group)
    return list(heaps.values())


def varied(found: Sequence[Group]) -> list[str]:
    """The keys of the grid in which the groups of one experiment differ."""
    return [key for key in found[0].settings if len({repr(group.settings[key]) for group in found}) > 1]
