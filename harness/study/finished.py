"""Which of a study's cells and fusions have finished, and where their files are.

File names are read from the trials' records each time, since another study in the output may have trained a trial
again with more EMA decays. All of them are relative to the output.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from harness.artifacts import Inventory, Record
from harness.files import Location
from harness.fingerprints import digest
from harness.fusion import fit_weights
from harness.scores import Scores
from harness.study.outline import CellFacts, Outline
from harness.trial import Side


class Fusion(NamedTuple):
    weights: list[float]  # of each stream
    scores_file: str
    models_file: str


class Finished:
    def __init__(self, output: Location, outline: Outline) -> None:
        self.output = output
        self.outline = outline
        self.study = outline.study
        self.inventory = Inventory(output)
        self._load_scores = functools.cache(Scores.load)

    def record(self, cell: CellFacts) -> Record | None:
        """The record of the cell's trial, if it has finished. Its weights may be gone: a report needs only scores."""
        if cell.trial is None or cell.trial not in self.inventory.records:
            return None
        record = self.inventory.records[cell.trial]
        if record.trial.scores_file(cell.recipe.train.ema) not in self.inventory.files[cell.trial]:
            return None
        if self.outline.outdated.get(cell.trial) == record.code:
            return None
        if self.outline.retrains_old and record.code != self.outline.code:
            return None
        return record

    def weights_file(self, cell: CellFacts) -> str:
        trial = self.inventory.records[str(cell.trial)].trial
        return f"trials/{cell.trial}/{trial.weights_file(cell.recipe.train.ema)}"

    def scores_file(self, cell: CellFacts, side: Side | None = None) -> str:
        trial = self.inventory.records[str(cell.trial)].trial
        return f"trials/{cell.trial}/{trial.scores_file(cell.recipe.train.ema, side)}"

    def scores(self, cell: CellFacts, side: Side | None = None) -> Scores:
        return self._load_scores(self.output / self.scores_file(cell, side))

    def stream_sets(self) -> list[list[CellFacts]]:
        """The cells that are to be fused: those of an experiment that differ only in their stream."""
        sets: dict[str, list[CellFacts]] = {}
        for cell in self.outline.cells:
            if cell.role == "result" and self.study.experiments[cell.experiment].fuse:
                place = [cell.experiment, cell.point | {"data.stream": None}]
                sets.setdefault(repr(place), []).append(cell)
        return list(sets.values())

    def fusion(self, cells: Sequence[CellFacts]) -> Fusion | None:
        """How the cells' streams are fused. None until all that this needs has finished."""
        experiment = self.study.experiments[cells[0].experiment]
        twins = [self._fitting_twin(cell) for cell in cells] if experiment.fit_weights else []
        if not all(self.record(cell) for cell in [*cells, *twins]):
            return None
        weights = [experiment.weight(cell.recipe.data.stream) for cell in cells]
        if twins:
            weights = fit_weights([self.scores(twin) for twin in twins], weights)
        name = digest([[self.scores_file(cell) for cell in cells], weights])[:10]
        return Fusion(weights, f"fused/{name}.parquet", f"fused/{name}.json")

    def _fitting_twin(self, cell: CellFacts) -> CellFacts:
        """The cell that repeats this one on part of the training split, so that the rest can fit fusion weights."""
        twins = (other for other in self.outline.cells if other.role == "fitting")
        return next(twin for twin in twins if twin.experiment == cell.experiment and twin.point == cell.point)
