"""One Tuner for whatever the agenda lacks. Each launch makes a new one; the trials' own files carry the state."""

import functools
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from harness.study.agenda import Agenda
from harness.study.plan import Key
from harness.study.resources import Request
from harness.tune.local import environment
from harness.tune.worker import from_metrics, run_trial

ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints to stdout even at verbose=0
    "TUNE_DISABLE_AUTO_INIT": "1",  # its own ray.init() would not stay on loopback
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, fit() returns as if nothing had happened
    "TUNE_GLOBAL_CHECKPOINT_S": "10",  # also how often TensorBoard's files reach the output folder
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


class Unsaved:
    """Tune pickles its searcher and callbacks for `Tuner.restore`, which is never used here."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Dependencies(Unsaved, tune.search.Searcher):
    """Suggests each trial as soon as its inputs exist."""

    def __init__(self, agenda: Agenda, requests: dict[Key, Request]) -> None:
        super().__init__(metric="loss", mode="min")
        self.agenda, self.requests = agenda, requests

    def suggest(self, trial_id: str) -> Any:
        trial = self.agenda.take()
        if trial is None:
            return None if self.agenda.busy else self.FINISHED
        key = self.agenda.key(trial.name)
        # TensorBoard's HParams take only flat strings, numbers and booleans.
        settings = {name: str(v) if isinstance(v, list) else v for name, v in trial.recipe.flat().items()}
        return {"trial": trial.name, "cell": self.agenda.jobs[key].label} | settings | self.requests[key]._asdict()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Watcher` tells the agenda."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class Watcher(Unsaved, tune.Callback):
    def __init__(self, agenda: Agenda) -> None:
        self.agenda = agenda

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.agenda.started(trial.config["trial"])

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self.agenda.progressed(trial.config["trial"], from_metrics(result))

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.agenda.ended(trial.config["trial"])

    on_trial_error = on_trial_complete


def run_on_tune(agenda: Agenda, requests: dict[Key, Request]) -> None:
    """Ray must be running. Returns normally after failed trials: the agenda knows which they are."""
    output = agenda.state.output
    trainable = functools.partial(run_trial, output=output, home=str(Path.home()))
    # With its own searcher, Tune would otherwise start one trial at a time.
    with environment(ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(min(len(agenda.jobs), 200))}):
        tune.Tuner(
            tune.with_resources(trainable, _bundle),
            tune_config=tune.TuneConfig(
                search_alg=Dependencies(agenda, requests),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=_name,
                trial_dirname_creator=_name,
            ),
            run_config=tune.RunConfig(
                name=f"{datetime.now(UTC):%Y%m%dT%H%M%S}",
                storage_path=str(output / "tune"),
                callbacks=[Watcher(agenda)],
                verbose=0,
            ),
        ).fit()


def _bundle(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])


def _name(trial: TuneTrial) -> str:
    return trial.config["trial"]
