"""Hands out the trials that can start, follows them, and has them tried again. Tune and `--serial` share it."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.artifacts import Epoch, Order
from harness.errors import HarnessError
from harness.failures import Failure, Setbacks, death
from harness.files import Location, write_text
from harness.study.contest import Contest, Entry, Loss
from harness.study.progress import Progress, Stage, Status
from harness.study.resources import Allocation, Request
from harness.study.space import Search
from harness.study.state import State
from harness.trial import Trial


class Judge(Protocol):
    def goes_on(self, name: str, share: float, top1: float) -> bool:
        """Whether a candidate with this score, after this share of its epochs, deserves more."""


@dataclass(eq=False)
class Job:
    """A trial that has been handed out. The job lasts through all its tries."""

    order: Order
    request: Request
    progress: Progress
    entry: tuple[Contest, Entry] | None = None  # for a search's candidate
    node: str = ""
    setbacks: Setbacks = field(default_factory=Setbacks)
    due: float | None = None  # when its next try may start; None while one is under way
    curve: dict[int, float] = field(default_factory=dict)
    stopped: bool = False
    is_training: bool = False  # whether this try has reported an epoch


class Agenda:
    def __init__(self, state: State, allocation: Allocation) -> None:
        self.state, self.allocation = state, allocation
        self.trainings = {key: state.progress(key) for key in state.plan.trainings}
        self._contests = state.undecided()
        self.candidates = {(c, entry.name): c.progress(entry) for c in self._contests for entry in c.entries}
        self.on_change: Callable[[Progress], None] = lambda progress: None
        self.on_settled: Callable[[], None] = lambda: None
        self.trained = 0
        self._open: dict[str, Job] = {}  # by trial
        self._lanes = 1
        self._judges: dict[Contest, Judge] = {}

    def appoint(self, new_judge: Callable[[Search], Judge]) -> None:
        """Give each undecided search its judge, who first hears how the earlier candidates did."""
        for contest in self._contests:
            self._judges[contest] = judge = new_judge(contest.search)
            for entry in contest.entries:
                for epoch, top1 in contest.outcome(entry).curve.items():
                    judge.goes_on(entry.name, epoch / entry.trial.recipe.train.epochs, top1)

    @property
    def busy(self) -> bool:
        """Whether a trial is under way or due for another try. Its end may let others start."""
        return bool(self._open)

    def take(self) -> Job | None:
        """The next trial whose inputs exist, if any."""
        job = self._next_retry() or self._next_training() or self._next_candidate()
        if not job and self._contests and not self.busy:  # a search can end on a draw that needs no trial
            self._settle()
            job = self._next_training()
        if job:
            self._open[job.order.trial.name], job.due, job.node = job, None, ""
            job.progress.state, job.progress.trial = "queued", job.order.trial.name
        return job

    def _next_retry(self) -> Job | None:
        return next((job for job in self._open.values() if job.due is not None and job.due <= time.monotonic()), None)

    def _next_training(self) -> Job | None:
        state = self.state
        for key, progress in self.trainings.items():
            if progress.state == "waiting" and key in state.trials and state.names[key] not in self._open:
                trial = state.order(key)
                order = self._order(trial, state.output, progress.label)
                progress.epochs = trial.recipe.train.epochs
                return Job(order, self.allocation.request(key, trial.recipe), progress)
        return None

    def _next_candidate(self) -> Job | None:
        for contest in self._contests:
            while True:
                for entry in contest.open_entries():
                    progress = self.candidates.get((contest, entry.name)) or contest.progress(entry)
                    if progress.state == "waiting" and entry.name not in self._open:
                        self.candidates[contest, entry.name] = progress
                        order = self._order(entry.trial, contest.folder, progress.label)
                        request = self.allocation.request(contest.cell.key, entry.trial.recipe, candidate=True)
                        return Job(order, request, progress, (contest, entry))
                if self._blocking(contest) or not (added := contest.draw() or contest.spare()):
                    break
                if added.name not in self._open:
                    self.candidates[contest, added.name] = contest.progress(added)
        return None

    def _order(self, trial: Trial, output: Location, label: str) -> Order:
        keep_old = self.state.old_code == "keep"
        return Order(trial=trial, output=output, label=label, keep_old=keep_old, trainings=self.allocation.trainings)

    def _blocking(self, contest: Contest) -> list[Progress]:
        """Candidates that have failed through no fault of their settings. The search cannot end in this launch."""
        known = (self.candidates.get((contest, entry.name)) for entry in contest.open_entries())
        return [progress for progress in known if progress and progress.state == "failed"]

    def started(self, job: Job, where: str = "", node: str = "") -> None:
        job.node, job.progress.where, job.progress.heard = node, where, time.time()
        self._set(job.progress, "running")

    def progressed(self, job: Job, epochs: Sequence[Epoch]) -> bool:
        """Whether the trial should go on."""
        progress, passed = job.progress, job.progress.epoch
        job.is_training = True
        if epochs[-1].epoch > passed:
            job.setbacks = Setbacks()
        for epoch in epochs:
            progress.note_epoch(epoch)
            if job.entry and job.entry[1].fold == 0 and not job.stopped:
                job.curve[epoch.epoch] = top1 = next(iter(epoch.top1.values()))
                contest = job.entry[0]
                deserves = self._judges[contest].goes_on(progress.trial, epoch.epoch / progress.epochs, top1)
                # A candidate that resumes tells of epochs whose verdict it has had.
                job.stopped = not deserves and epoch.epoch > passed and progress.trial not in contest.ledger.spared
        self._lanes = sum(other.progress.state == "running" for other in self._open.values()) or 1
        self.on_change(progress)
        return not job.stopped

    def ended(self, job: Job, failure: Failure | None) -> None:
        """Only the trial's own files say whether it succeeded."""
        progress = job.progress
        job.is_training = False
        if self._has_finished(job):
            self.trained += not job.entry
            self._close(job, "finished")
        elif job.stopped and job.entry:
            job.entry[0].lose(job.entry[1], Loss(status="stopped", curve=job.curve))
            self._close(job, "stopped")
        elif (pause := self._pause(job, failure := failure or death())) is not None:
            job.due, progress.restarts, progress.note = time.monotonic() + pause, progress.restarts + 1, failure.cause
            self._set(progress, "interrupted")
        else:
            self._fail(job, failure)

    def _pause(self, job: Job, failure: Failure) -> float | None:
        """Seconds until the job's next try, or None if there is none."""
        if failure.kind == "gpu" and self.is_training(besides=job):
            return 0  # another GPU works, so this try does not count
        return job.setbacks.pause(failure, job.node)

    def is_training(self, besides: Job | None = None) -> bool:
        """Whether some trial is running, and has got past the check of its GPU."""
        return any(job.is_training for job in self._open.values() if job is not besides)

    def _settle(self) -> None:
        self.state.resolve()
        self.on_settled()
        for key, other in self.trainings.items():  # different keys can turn out to be one trial
            if other.state in ("waiting", "failed") and self.state.record(key):
                self.trainings[key] = self.state.progress(key)

    def _has_finished(self, job: Job) -> bool:
        if job.entry:
            contest, entry = job.entry
            contest.reload(entry)
            return contest.record(entry) is not None
        self.state.inventory.reload(job.progress.trial)
        return any(self.state.record(key) for key, progress in self.trainings.items() if progress is job.progress)

    def _fail(self, job: Job, failure: Failure) -> None:
        job.progress.note, file = job.setbacks.verdict(failure), job.order.folder.failure
        if job.entry and failure.kind == "recipe":
            job.entry[0].lose(job.entry[1], Loss(status="failed", cause=failure.cause, curve=job.curve))
        elif failure.details:
            with contextlib.suppress(HarnessError, OSError):
                write_text(file, failure.details)
                job.progress.note += f" (details in {file})"
        self._close(job, "failed")

    def _close(self, job: Job, stage: Stage) -> None:
        del self._open[job.progress.trial]
        self._set(job.progress, stage)
        self._settle()

    def _set(self, progress: Progress, stage: Stage) -> None:
        progress.state = stage
        self.on_change(progress)

    def failures(self) -> dict[str, str]:
        """The causes of what has kept the study from finishing, by label."""
        causes = {progress.label: progress.note for progress in self.trainings.values() if progress.state == "failed"}
        for contest in self.state.undecided():
            blocking = {progress.label: progress.note for progress in self._blocking(contest)}
            cause = next((loss.cause for loss in contest.ledger.losses.values() if loss.cause), "")
            causes |= blocking or {contest.label: f"No candidate finished. Change the ranges. One failed so: {cause}"}
        return causes

    @property
    def is_hopeless(self) -> bool:
        """Whether all that is missing waits for searches that have ended without a winner."""
        awaiting = all(map(self.state.awaits_search, self.state.pending()))
        return awaiting and not any(contest.open_entries() for contest in self.state.undecided())

    def status(self) -> Status:
        undrawn = [progress for contest in self._contests for progress in contest.undrawn_progress()]
        trials = [*list(self.candidates.values()), *undrawn, *self.trainings.values()]
        return Status(title=self.state.title, lanes=self._lanes, trials=trials)
