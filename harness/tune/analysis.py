"""The study's finished trials as one Tune experiment, for `ray.tune.ExperimentAnalysis`.

A Tuner's own folder would hold only one launch, with a trial for every try and for every candidate of a search.
"""

import json
import logging
import math
import re
import tempfile
from importlib.metadata import version
from typing import Any

from harness.artifacts import Epoch, Order, Record
from harness.files import Location, files_in, remove_files, write_text
from harness.fingerprints import digest
from harness.study.state import State
from harness.trial import decay_label

FOLDER = "tune"
RESULTS = "result.json"  # of each trial
OUR_INDEX = re.compile(r"experiment_state-[0-9a-f]{10}\.json")  # Tune's own have a date in their names

log = logging.getLogger(__name__)


def write_experiment(state: State) -> None:
    """Write the experiment, unless it is up to date, and remove what is left of the one before."""
    finished: dict[str, tuple[str, Record]] = {}
    for key in state.plan.trainings:
        if record := state.record(key):
            finished.setdefault(state.names[key], (state.plan.label(key), record))
    if not finished:
        return

    folder = state.output / FOLDER
    indexes = [name for name in files_in(folder) if name.startswith("experiment_state-")]
    if not all(OUR_INDEX.fullmatch(name) for name in indexes):
        log.warning(f"{folder} holds another Tune experiment, so this study's is not written there.")
        return

    # An index holds pickles that only the same version of Ray is sure to open.
    trials = [(name, label, record.history[-1].ended) for name, (label, record) in finished.items()]
    index = f"experiment_state-{digest([version('ray'), trials])[:10]}.json"
    if index not in indexes and not _write(state.output, finished, index):
        return
    for earlier in indexes:
        if earlier != index:
            for name in _trials_in(folder / earlier) - set(finished):
                remove_files(folder / name, [RESULTS])
            (folder / earlier).unlink(missing_ok=True)


def _write(output: Location, finished: dict[str, tuple[str, Record]], index: str) -> bool:
    """Write each trial's results and then the index. Return False if the installed Ray cannot make one."""
    configs = {}
    results = {}
    for name, (label, record) in finished.items():
        configs[name] = Order(trial=record.trial, output=output, label=label).settings()
        results[name] = [_result(epoch, record) | {"trial_id": name} for epoch in record.history]

    try:
        trial_data = _tune_trials(configs, results)
    except Exception as error:  # any release of Ray may change its developer API, and the study itself is done
        log.warning(
            f"The study is not written for ExperimentAnalysis, since that fails with Ray {version('ray')} "
            f"({error!r}). Its results are complete without it."
        )
        return False

    for name, epochs in results.items():
        write_text(output / FOLDER / name / RESULTS, "".join(json.dumps(epoch) + "\n" for epoch in epochs))
    write_text(output / FOLDER / index, json.dumps({"trial_data": trial_data}))
    return True


def _trials_in(index: Location) -> set[str]:
    """Read the names of an index's trials, without opening its pickles. A damaged index names none."""
    try:
        return {json.loads(trial)["trial_id"] for trial, _ in json.loads(index.read_bytes())["trial_data"]}
    except ValueError, KeyError, TypeError:
        return set()


def _result(epoch: Epoch, record: Record) -> dict[str, Any]:
    trial = record.trial
    top1 = {f"ema{decay_label(decay)}": epoch.top1.get(decay, math.nan) for decay in trial.decays}
    figures = epoch.model_dump(include={"epoch", "lr", "loss", "train_top1"}) | epoch.gates
    clock = {"training_iteration": epoch.epoch, "time_this_iter_s": epoch.seconds, "timestamp": epoch.ended}
    series = {f"{trial.evaluated_on}_top1/{name}": value for name, value in top1.items()}
    return figures | clock | series | {f"{trial.evaluated_on}_top1": next(iter(top1.values()))}


def _tune_trials(configs: dict[str, Any], results: dict[str, list[dict[str, Any]]]) -> list[tuple[str, str]]:
    """Make each trial's entry in the index, with Tune's own classes. This needs no running Ray."""
    from ray.tune.experiment import Experiment, Trial

    # An Experiment is the public way to a storage context. It never runs, and ExperimentAnalysis puts the real path in.
    with tempfile.TemporaryDirectory() as elsewhere:
        storage = Experiment(FOLDER, lambda config: None, storage_path=elsewhere).storage
    entries = []
    for name, config in configs.items():
        trial: Any = Trial("harness", config=config, trial_id=name, storage=storage, stub=True)
        trial.storage.trial_dir_name = name
        trial.relative_logdir = name
        trial.custom_trial_name = name
        trial.create_placement_group_factory()
        for result in results[name]:
            trial.update_last_result(result)
        trial.set_status(Trial.TERMINATED)
        entries.append(trial.get_json_state())
    return entries
