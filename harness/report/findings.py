"""What a study's output holds: a run for each finished cell, and for each fusion of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.artifacts import Record
from harness.ensembles import save_ensemble
from harness.files import Location
from harness.fusion import fuse
from harness.metrics import mean_class
from harness.report.results import Result
from harness.scores import Scores
from harness.study.finished import Finished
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


class Findings(Finished):
    def __init__(self, output: Location, outline: Outline) -> None:
        super().__init__(output, outline)
        self.title = output.absolute().name
        self.benchmarks = {facts.benchmark: facts for facts in outline.benchmarks}
        self.singles = [self._single(cell, record) for cell in outline.cells if (record := self.record(cell))]
        self.baselines = [run for run in self.singles if run.cell.role == "baseline"]
        self.fusions = [run for cells in self.stream_sets() if (run := self.fused_run(cells))]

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
        facts = self.benchmarks[cell.benchmark]
        counts = scores.confusion()
        originals = scores.without(facts.copies)
        has_both_kinds = 0 < len(originals.ids) < len(scores.ids)
        return {
            "top1": scores.top_k(1),
            "top5": scores.top_k(5),
            "mean_class": mean_class(counts),
            "hard_mean": mean_class(counts, [entry.index for entry in facts.hard or ()]),
            "top1_without_copies": originals.top_k(1) if has_both_kinds else None,
        }

    def _single(self, cell: CellFacts, record: Record) -> Run:
        recipe = cell.recipe
        trial = record.trial
        scores = self.scores(cell)
        tested = self.scores(cell, "test") if trial.tested else None
        settings: dict[str, Any] = {
            "experiment": f"{cell.experiment} (held out)" if cell.role == "fitting" else cell.experiment,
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
            scores=self.scores_file(cell),
            weights=self.weights_file(cell),
        )
        return Run(cell, record, scores, result)

    def fused_run(self, cells: Sequence[CellFacts]) -> Run | None:
        """The run of the cells' fusion. None until all that it needs has finished."""
        fusion = self.fusion(cells)
        if fusion is None:
            return None
        runs = [next(run for run in self.singles if run.cell is cell) for cell in cells]
        streams = [run.result for run in runs]
        scores = fuse([run.scores for run in runs], fusion.weights)
        result = replace(
            streams[0],
            **self._measures(cells[0], scores),
            stream="fused",
            trial="+".join(result.trial for result in streams),
            test_top1=scores.top_k(1) if runs[0].record.trial.tested else None,
            parameters=sum(result.parameters for result in streams),
            flops=sum(result.flops or 0 for result in streams) or None,
            minutes=sum(result.minutes for result in streams),
            scores=fusion.scores_file,
            weights=fusion.models_file,
            grid=cells[0].point | {"data.stream": "fused"},
        )
        return Run(cells[0], runs[0].record, scores, result, tuple(zip(runs, fusion.weights, strict=True)))

    def save_fusions(self) -> None:
        for run in self.fusions:
            run.scores.save(self.output / run.result.scores)
            models = {member.result.weights: weight for member, weight in run.members}
            save_ensemble(models, self.output / run.result.weights)
