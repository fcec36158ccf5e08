"""One Tuner for whatever the agenda lacks. Each launch makes a new one; the trials' own files carry the state.

Every try of a job is a Tune trial of its own, because Tune's retries cannot tell a lost node from a mistake.
"""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from harness.failures import Failure, death
from harness.files import temporary_folder
from harness.study.agenda import Agenda, Job
from harness.tune.access import Access
from harness.tune.asha import Asha
from harness.tune.local import environment
from harness.tune.worker import Message, run_trial

ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints to stdout even at verbose=0
    "TUNE_DISABLE_AUTO_INIT": "1",  # its own ray.init() would not stay on loopback
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, fit() returns as if nothing had happened
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # they would cut a trial's curve at every restart
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # nothing reads Tune's own state
    "TUNE_MAX_PENDING_TRIALS_PG": "200",  # with our searcher it would be 1, and an autoscaler would see no demand
}

log = logging.getLogger(__name__)


class _Abort(BaseException):
    """Carries an error of the agenda's out of Tune, which would take it for a trial's."""


@contextmanager
def _fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Abort from error


class Unsaved:
    """Tune pickles its searcher, scheduler and callbacks for `Tuner.restore`, which is never used here."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class Dependencies(Unsaved, tune.search.Searcher):
    """Suggests each trial as soon as its inputs exist."""

    def __init__(self, agenda: Agenda) -> None:
        super().__init__(metric="message", mode="min")
        self.agenda = agenda
        self.jobs: dict[str, Job] = {}  # by Tune's id, while that try lasts

    @_fatal()
    def suggest(self, trial_id: str) -> Any:
        job = self.agenda.take()
        if job is None:
            return None if self.agenda.busy else self.FINISHED
        self.jobs[trial_id] = job
        return {"trial": job.progress.trial, "order": job.order.model_dump_json()} | job.request._asdict()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Watcher` tells the agenda."""


class Watcher(Unsaved, FIFOScheduler):
    """Passes the trials' messages to the agenda, and its verdicts back."""

    def __init__(self, agenda: Agenda, jobs: dict[str, Job]) -> None:
        super().__init__()
        self.agenda, self.jobs = agenda, jobs
        self.failures: dict[str, Failure] = {}

    @_fatal()
    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        if trial.trial_id not in self.jobs:  # it only holds a bad GPU, which is of use while others work
            return self.CONTINUE if self.agenda.is_training() else self.STOP
        job = self.jobs[trial.trial_id]
        message = Message.model_validate_json(result["message"])
        for warning in message.warnings:
            log.warning(f"{job.progress.label}: {warning}")
        if message.node:
            self.agenda.started(job, message.where, message.node)
        if message.failure and message.failure.kind == "gpu":
            self.agenda.ended(self.jobs.pop(trial.trial_id), message.failure)
        elif message.failure:
            self.failures[trial.trial_id] = message.failure
        return self.STOP if message.epochs and not self.agenda.progressed(job, message.epochs) else self.CONTINUE


class Closer(Unsaved, tune.Callback):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    @_fatal()
    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if job := self.watcher.jobs.pop(trial.trial_id, None):
            failure = self.watcher.failures.pop(trial.trial_id, None) or death(str(trial.get_error() or ""))
            self.watcher.agenda.ended(job, failure)

    on_trial_error = on_trial_complete


def run_on_tune(agenda: Agenda, access: Access | None = None) -> None:
    """Ray must be running. Returns normally after failed trials: the agenda knows which they are."""
    trainable = functools.partial(run_trial, access=access, home=None if access else Path.home())
    agenda.appoint(Asha)
    trainable.__name__ = "harness"  # type: ignore[attr-defined]  # for the dashboard
    searcher = Dependencies(agenda)
    watcher = Watcher(agenda, searcher.jobs)
    with environment(ENVIRONMENT), temporary_folder("tune-") as scratch:
        tuner = tune.Tuner(
            tune.with_resources(trainable, _bundle),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=watcher,
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=_name,
                trial_dirname_creator=_name,
            ),
            run_config=tune.RunConfig(
                name="harness", storage_path=str(scratch), callbacks=[Closer(watcher)], verbose=0
            ),
        )
        try:
            tuner.fit()
        except _Abort as abort:
            raise abort.__cause__ or abort from None


def _bundle(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])


def _name(trial: TuneTrial) -> str:
    return f"{trial.config['trial']}-{trial.trial_id}"
