"""One search on one dataset and split: its candidates, what became of them, and the winner.

Candidates train without some of the training split's subjects, and are scored on those. They live below
`<output>/searches`, apart from the results, and never see the test split.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from harness.artifacts import Inventory, Record, TrialFolder, read_versioned, set_aside
from harness.config import Recipe
from harness.data.store import Store
from harness.errors import HarnessError
from harness.files import Location, write_text
from harness.fingerprints import code_fingerprint, digest
from harness.scores import Scores
from harness.study import checks
from harness.study.code_checks import Check, CodeChecks, OldCode, Prober
from harness.study.holdout import FEWEST_FOLDS, held_out_by, held_out_rows
from harness.study.plan import Cell, Plan, SearchKey
from harness.study.progress import Progress
from harness.study.space import Point, Tried
from harness.trial import Trial

VERSION = 1
LEDGER = "search.json"
REMEDY = "delete it, and the search starts again from its finished candidates"
FINALISTS = 3
WITHIN = 10  # points of top-1. A candidate further behind the best is not worth more folds.


class Loss(BaseModel):
    """Why a trial will never finish."""

    status: Literal["stopped", "failed"]
    cause: str = ""
    curve: dict[int, float] = {}


class Ledger(BaseModel):
    """What the finished trials' own files do not say."""

    version: int = VERSION
    code: str  # that the search began with
    candidates: list[Point] = []
    losses: dict[str, Loss] = {}  # by trial
    spared: list[str] = []  # trials that were stopped, and then run to their end after all


class Entry(NamedTuple):
    """A candidate on one of the held-out sets."""

    candidate: int
    fold: int
    trial: Trial
    name: str


def _folder_of(search: SearchKey, output: Location, store: Store) -> Location:
    """Find the search's folder. One that began under its former identity stays there."""

    def folder(identity: str) -> Location:
        return output / "searches" / digest([identity, store.manifest.fingerprint])[:10]

    if search.former_identity and (folder(search.former_identity) / LEDGER).is_file():
        return folder(search.former_identity)
    return folder(search.identity)


class Contest:
    def __init__(self, plan: Plan, cell: Cell, store: Store, old_code: OldCode | None, prober: Prober | None) -> None:
        assert cell.key.search is not None
        study, search, self.lender = plan.study, plan.search(cell), plan.lender
        self.study, self.cell, self.store, self.search = study, cell, store, search
        self.label = f"{cell.search_label} search"
        self.folder = _folder_of(cell.key.search, study.output.absolute(), store)
        self.folds = list(dict.fromkeys(held_out_rows(store, cell.key.benchmark.split, FEWEST_FOLDS)))
        self.held_out_by = held_out_by(store, cell.key.benchmark.split, FEWEST_FOLDS)
        self._clips = store.counts(cell.key.benchmark.split)[0]
        if not all(0 < len(rows) < self._clips for rows in self.folds):
            raise HarnessError(f"{cell.key.benchmark} has too few training clips to hold any out for a search.")
        self.size = search.size(cell.recipe)
        self.ledger = read_versioned(self.folder / LEDGER, Ledger, REMEDY) or Ledger(code=code_fingerprint())
        self.code_checks = CodeChecks(self.folder, old_code, prober)
        self._outdated = False  # whether the folder holds a search that is to be run again, and must first make way
        self._inventory = Inventory(self.folder)
        try:
            self.entries = [self._entry(number, 0) for number in range(min(self.size, len(self.ledger.candidates)))]
        except ValueError:
            raise HarnessError(f"{self.folder / LEDGER} is damaged. Restore it, or {REMEDY}.") from None
        self._scores: dict[str, NDArray[np.float64]] = {}
        self.old_code_checks = self._check_code()
        if any(check.verdict == "retrain" for check in self.old_code_checks):
            self._outdated = True
            self.ledger = Ledger(code=code_fingerprint())
            self.entries = []
            self._scores = {}

    def _check_code(self) -> list[Check]:
        """Check the candidates' trials. Returns the checks of those whose code is not known to equal today's."""
        found = []
        for entry in self.entries + self._later_folds():
            if record := self.record(entry):
                found.append(self.code_checks.of_record(record, self.store))
            elif checkpoint := self._inventory.latest_checkpoints.get(entry.name):
                found.append(self.code_checks.of_checkpoint(entry.trial, checkpoint, self.store))
        return [check for check in found if check.verdict != "same"]

    def recipe(self, settings: Point) -> Recipe:
        return self.lender.completed(self.study.recipe.changed(self.cell.changes | settings))

    def _entry(self, candidate: int, fold: int) -> Entry:
        recipe = self.recipe(self.ledger.candidates[candidate])
        trial = Trial(
            recipe=recipe,
            borrowed=self.lender.borrowed(recipe),
            decays=(recipe.train.ema,),
            store=self.store.folder.absolute(),
            fingerprint=self.store.manifest.fingerprint,
            held_out=self.folds[fold],
            tested=False,
            gpu_speedups=self.study.gpu_speedups,
        )
        trial = self.code_checks.as_stored(trial, self._inventory)
        return Entry(candidate, fold, trial, trial.name)

    def record(self, entry: Entry) -> Record | None:
        return None if self._outdated else self._inventory.whole(entry.name)

    def outcome(self, entry: Entry) -> Tried:
        settings = self.ledger.candidates[entry.candidate]
        if loss := self.ledger.losses.get(entry.name):
            return Tried(settings, loss.status, loss.curve)
        if record := self.record(entry):
            return Tried(settings, "finished", {e.epoch: e.top1[entry.trial.decays[0]] for e in record.history})
        return Tried(settings, "running", {})

    def _is_open(self, entry: Entry) -> bool:
        return entry.name not in self.ledger.losses and not self.record(entry)

    @property
    def undrawn(self) -> int:
        return self.size - len(self.entries)

    @property
    def at_once(self) -> int:
        """How many of its trials could run side by side."""
        left = len(self.open_entries()) + self.undrawn
        return min(left, self.search.parallel) if self.search.algorithm == "optuna" else left

    @property
    def from_old_code(self) -> bool:
        """Whether its winner rests on trials that were kept from other code."""
        return any(check.verdict != "retrain" for check in self.old_code_checks)

    def open_entries(self) -> list[Entry]:
        """Those that have been drawn, or have earned more folds, and have not ended."""
        return [entry for entry in self.entries + self._later_folds() if self._is_open(entry)]

    def draw(self) -> Entry | None:
        """Add a candidate, if one is due."""
        if not self.undrawn or len(self.open_entries()) >= self.at_once:
            return None
        if self._outdated:
            set_aside(self.study.output.absolute(), self.folder, LEDGER)
            self._outdated = False
            self._inventory = Inventory(self.folder)
            self.code_checks = CodeChecks(self.folder)
        self.ledger.candidates.append(self.search.draw(self.cell.recipe, [self.outcome(e) for e in self.entries]))
        self.entries.append(entry := self._entry(len(self.entries), 0))
        try:
            checks.require_ema_forgets(self.label, entry.trial.recipe, self._clips - len(self.folds[0]))
        except HarnessError as error:
            self.ledger.losses[entry.name] = Loss(status="failed", cause=str(error))
        self._save()
        return entry

    def spare(self) -> Entry | None:
        """If every candidate that went on has diverged, the best that was stopped in their favour runs again."""
        outcomes = [(entry, self.outcome(entry)) for entry in self.entries]
        stopped = [(max(tried.curve.items()), entry) for entry, tried in outcomes if tried.status == "stopped"]
        if self.undrawn or not stopped or any(tried.status in ("running", "finished") for _, tried in outcomes):
            return None
        entry = max(stopped, key=lambda pair: pair[0])[1]
        del self.ledger.losses[entry.name]
        self.ledger.spared.append(entry.name)
        self._save()
        return entry

    def lose(self, entry: Entry, loss: Loss) -> None:
        self.ledger.losses[entry.name] = loss
        self._save()
        TrialFolder(self.folder, entry.name).remove_working_files()

    def reload(self, entry: Entry) -> None:
        self._inventory.reload(entry.name)

    def _save(self) -> None:
        write_text(self.folder / LEDGER, self.ledger.model_dump_json(indent=1))

    def progress(self, entry: Entry) -> Progress:
        _, status, curve = self.outcome(entry)
        progress = self._progress(entry.candidate, entry.fold, entry.trial.recipe)
        progress.trial, progress.state = entry.name, "waiting" if status == "running" else status
        progress.epoch, progress.top1 = max(curve.items(), default=(0, None))
        if loss := self.ledger.losses.get(entry.name):
            progress.note = loss.cause
        elif record := self.record(entry):
            progress.loss = record.history[-1].loss
        elif (checkpoint := self._inventory.latest_checkpoints.get(entry.name)) and not self._outdated:
            progress.epoch = checkpoint.epoch
        return progress

    def undrawn_progress(self) -> list[Progress]:
        return [self._progress(number, 0, self.cell.recipe) for number in range(len(self.entries), self.size)]

    def _progress(self, candidate: int, fold: int, recipe: Recipe) -> Progress:
        label = f"{self.label} {candidate + 1}"
        if fold:
            label += f" fold {fold + 1}"
        share = 1 if fold else self.search.expected_share()
        return Progress(label=label, epochs=recipe.train.epochs, held_out=True, candidate=True, share=share)

    def finalists(self) -> list[Entry]:
        """The best that ran to their end, once every candidate has ended."""
        if self.undrawn or any(map(self._is_open, self.entries)):
            return []
        distinct = {entry.name: entry for entry in reversed(self.entries)}  # settings can differ to no effect
        finished = [entry for entry in sorted(distinct.values()) if self.outcome(entry).status == "finished"]
        best = sorted(finished, key=lambda entry: self._merit([entry]), reverse=True)[:FINALISTS]
        return [entry for entry in best if self._merit([entry])[0] >= self._merit(best[:1])[0] - WITHIN]

    def _later_folds(self) -> list[Entry]:
        """Where a tenth of the data is too little to choose on, the finalists are cross-validated."""
        finalists = self.finalists() if len(self.folds) > 1 else []
        folds = range(1, len(self.folds) if len(finalists) > 1 else 1)
        return [self._entry(finalist.candidate, fold) for finalist in finalists for fold in folds]

    def standings(self) -> dict[int, float]:
        """Each finalist's top-1 on all its held-out clips, best first. Empty until the search is over."""
        if self.open_entries():
            return {}
        later = self._later_folds()
        runs = {
            f.candidate: [f, *(entry for entry in later if entry.candidate == f.candidate)] for f in self.finalists()
        }
        merits = {number: self._merit(own) for number, own in runs.items() if all(map(self.record, own))}
        return {number: merits[number][0] for number in sorted(merits, key=merits.__getitem__, reverse=True)}

    def winner(self) -> Point | None:
        return next((self.ledger.candidates[number] for number in self.standings()), None)

    def _merit(self, entries: list[Entry]) -> tuple[float, float]:
        """Top-1 and, for the ties that few clips bring, the mean log-probability of the true class."""
        for entry in entries:
            if entry.name not in self._scores:
                scores = Scores.load(TrialFolder(self.folder, entry.name).finished / "scores.parquet")
                truth = scores.probabilities[np.arange(len(scores.ids)), scores.labels]
                right = scores.probabilities.argmax(axis=1) == scores.labels
                self._scores[entry.name] = np.stack([100.0 * right, np.log(truth.clip(min=1e-12))])
        top1, likelihood = np.hstack([self._scores[entry.name] for entry in entries]).mean(axis=1)
        return float(top1), float(likelihood)
