"""What a study's output holds: a run for each finished cell, and for each fusion of them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.artifacts import Inventory, Record
from harness.ensembles import save_ensemble
from harness.files import Location
from harness.fingerprints import digest
from harness.fusion import fit_weights, fuse
from harness.metrics import mean_class
from harness.report.results import Result
from harness.scores import Scores
from harness.study.outline import CellFacts, Outline


@dataclass(frozen=True, eq=False)
class Run:
    cell: CellFacts  # of a fusion, its first stream's
    record: Record
    scores: Scores
    result: Result
    members: tuple[tuple["Run", float], ...] = ()  # of a fusion, with their weights

    @property
    def clips(self) -> str:
        """Names the clips that it is scored on: a test split, or one of the sets held out of a training split."""
        split = self.result.split
        return f"{split}, held out with {min(self.scores.ids)}" if self.record.trial.held_out else split


class Findings:
    def __init__(self, output: Location, outline: Outline) -> None:
        self.output, self.outline, self.study = output, outline, outline.study
        self.title = output.absolute().name
        self.benchmarks = {facts.benchmark: facts for facts in outline.benchmarks}
        self.inventory = Inventory(output)
        self._scores = functools.cache(lambda file: Scores.load(output / file))
        self.singles = [self._single(cell, record) for cell in outline.cells if (record := self.record(cell))]
        self.baselines = [run for run in self.singles if run.cell.role == "baseline"]
        self.fusions = [fusion for streams in self.stream_sets() if (fusion := self.fusion(streams))]

    def record(self, cell: CellFacts) -> Record | None:
        """Its weights may have been deleted: a report needs only scores."""
        record, decay = self.inventory.records.get(name := cell.trial or ""), cell.recipe.train.ema
        if record is None or record.trial.scores_file(decay) not in self.inventory.files[name]:
            return None
        return None if self.outline.retrains_old and record.code != self.outline.code else record

    @property
    def results(self) -> list[Result]:
        """By experiment, and in each the fusions last."""
        order = list(dict.fromkeys(cell.experiment for cell in self.outline.cells))
        runs = sorted(self.singles + self.fusions, key=lambda run: order.index(run.cell.experiment))
        return [run.result for run in runs]

    @property
    def records(self) -> dict[str, Record]:
        """Of the trainings in use, by trial."""
        return {run.result.trial: run.record for run in self.singles}

    def _measures(self, cell: CellFacts, scores: Scores) -> dict[str, Any]:
        counts, hard = scores.confusion(), [entry.index for entry in self.benchmarks[cell.benchmark].hard or ()]
        top = {"top1": scores.top_k(1), "top5": scores.top_k(5)}
        return top | {"mean_class": mean_class(counts), "hard_mean": mean_class(counts, hard)}

    def _single(self, cell: CellFacts, record: Record) -> Run:
        recipe, trial, folder = cell.recipe, record.trial, f"trials/{cell.trial}"
        scores = self._scores(file := f"{folder}/{trial.scores_file(recipe.train.ema)}")
        tested = self._scores(f"{folder}/{trial.scores_file(recipe.train.ema, 'test')}") if trial.tested else None
        settings: dict[str, Any] = {
            "experiment": cell.experiment + " (held out)" * (cell.role == "fitting"),
            "variant": cell.point.get("variant", ""),
            "model": recipe.model.name,
            **cell.benchmark._asdict(),
            "stream": recipe.data.stream,
            "seed": recipe.train.seed,
            "ema": recipe.train.ema,
            "drop_path": recipe.model.drop_path,
            "grid": cell.point,
            "searched": cell.searched,
        }
        result = Result(
            **settings,
            **self._measures(cell, scores),
            trial=str(cell.trial),
            evaluated_on=trial.evaluated_on,
            test_top1=tested.top_k(1) if tested else None,
            clips=len(scores.ids),
            train_clips=record.train_clips,
            trained_on="part" if trial.held_out else "all",
            selection=self.study.selection,
            synthetic=self.benchmarks[cell.benchmark].format == "synthetic",
            parameters=record.parameters,
            flops=record.flops,
            minutes=sum(epoch.seconds for epoch in record.history) / 60,
            scores=file,
            weights=f"{folder}/{trial.weights_file(recipe.train.ema)}",
        )
        return Run(cell, record, scores, result)

    def stream_sets(self) -> Iterator[list[CellFacts]]:
        """The cells that are to be fused: those of an experiment that differ only in their stream."""
        sets: dict[str, list[CellFacts]] = {}
        for cell in self.outline.cells:
            if cell.role == "result" and self.study.experiments[cell.experiment].fuse:
                sets.setdefault(repr([cell.experiment, cell.point | {"data.stream": None}]), []).append(cell)
        yield from sets.values()

    @functools.cached_property
    def _by_place(self) -> dict[str, Run]:
        return {repr([run.cell.experiment, run.cell.point, run.cell.role]): run for run in self.singles}

    def _runs(self, cells: Sequence[CellFacts], role: str) -> list[Run]:
        """Empty unless all have finished."""
        places = [repr([cell.experiment, cell.point, role]) for cell in cells]
        return [self._by_place[place] for place in places] if all(place in self._by_place for place in places) else []

    def fusion(self, cells: Sequence[CellFacts]) -> Run | None:
        """None until all that it needs has finished."""
        experiment, runs, held_out = (
            self.study.experiments[cells[0].experiment],
            *(self._runs(cells, role) for role in ("result", "fitting")),
        )
        if not runs or (experiment.fit_weights and not held_out):
            return None
        weights = [experiment.weight(cell.recipe.data.stream) for cell in cells]
        weights = fit_weights([run.scores for run in held_out], weights) if held_out else weights
        scores, streams = fuse([run.scores for run in runs], weights), [run.result for run in runs]
        name = f"fused/{digest([[result.scores for result in streams], weights])[:10]}"
        result = replace(
            streams[0],
            **self._measures(cells[0], scores),
            stream="fused",
            trial="+".join(result.trial for result in streams),
            test_top1=scores.top_k(1) if runs[0].record.trial.tested else None,
            parameters=sum(result.parameters for result in streams),
            flops=sum(result.flops or 0 for result in streams) or None,
            minutes=sum(result.minutes for result in streams),
            scores=f"{name}.parquet",
            weights=f"{name}.json",
            grid=cells[0].point | {"data.stream": "fused"},
        )
        return Run(cells[0], runs[0].record, scores, result, tuple(zip(runs, weights, strict=True)))

    def save_fusions(self) -> None:
        for run in self.fusions:
            run.scores.save(self.output / run.result.scores)
            models = {member.result.weights: weight for member, weight in run.members}
            save_ensemble(models, self.output / run.result.weights)
