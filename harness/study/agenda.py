"""Hands out the trials that can start, and follows them. Tune and `--serial` work from the same agenda."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harness.artifacts import Epoch, Trial, TrialFolder
from harness.files import write_text
from harness.study.plan import Key
from harness.study.state import State

Status = Literal["waiting", "queued", "running", "finished", "failed"]


@dataclass
class Job:
    """A training that was missing when this launch began."""

    label: str
    epochs: int
    status: Status = "waiting"
    holds_out: bool = False
    name: str = ""
    latest: Epoch | None = None
    top1: float | None = None  # at the latest evaluation
    failure: str = ""
    epochs_timed: int = 0
    seconds_timed: float = 0.0
    heard: float = 0.0  # when it last reported

    @property
    def epochs_done(self) -> int:
        return self.latest.epoch if self.latest else 0


class Agenda:
    def __init__(self, state: State) -> None:
        self.state = state
        cells = {key: state.plan.trainings[key][0] for key in state.pending()}
        self.jobs = {
            key: Job(cell.label, cell.recipe.train.epochs, holds_out=key.holdout is not None)
            for key, cell in cells.items()
        }
        self.on_change: Callable[[Job], None] = lambda job: None
        self._active: dict[str, Key] = {}

    def folder(self, name: str) -> TrialFolder:
        return TrialFolder(self.state.output, name)

    @property
    def busy(self) -> bool:
        """Whether a trial is under way, whose end may let others start."""
        return bool(self._active)

    def take(self) -> Trial | None:
        """The next trial whose inputs exist, if any."""
        for key, job in self.jobs.items():
            if job.status == "waiting" and key in self.state.trials and self.state.names[key] not in self._active:
                job.name, job.status = self.state.names[key], "queued"
                self._active[job.name] = key
                self.folder(job.name).failure.unlink(missing_ok=True)
                trial = self.state.order(key)
                write_text(self.folder(job.name).order, trial.model_dump_json())
                return trial
        return None

    def key(self, name: str) -> Key:
        return self._active[name]

    def started(self, name: str) -> None:
        job = self.jobs[self.key(name)]
        job.status, job.heard = "running", time.monotonic()
        self.on_change(job)

    def progressed(self, name: str, epoch: Epoch) -> None:
        job = self.jobs[self.key(name)]
        job.latest, job.top1, job.heard = epoch, next(iter(epoch.top1.values()), job.top1), time.monotonic()
        job.epochs_timed, job.seconds_timed = job.epochs_timed + 1, job.seconds_timed + epoch.seconds
        self.on_change(job)

    def ended(self, name: str) -> None:
        """Only the trial's own files say whether it succeeded."""
        key, failure = self._active.pop(name), self.folder(name).failure
        self.state.reload(name)
        if not self.state.record(key):
            died = "Its process ended without a result, which usually means that memory ran out."
            cause, _, details = (failure.read_text("utf-8") if failure.exists() else died).partition("\n")
            self.jobs[key].status = "failed"
            self.jobs[key].failure = cause + f" (details in {failure})" * bool(details)
            self.on_change(self.jobs[key])
        for other, job in self.jobs.items():
            if (
                job.status != "finished"
                and self.state.names.get(other) not in self._active
                and self.state.record(other)
            ):
                job.name, job.status = self.state.names[other], "finished"
                self.on_change(job)
