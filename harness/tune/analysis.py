"""The study's finished trials as one Tune experiment, for `ray.tune.ExperimentAnalysis`.

A Tuner's own folder would hold only one launch, with a trial for every try and for every candidate of a search.
"""

import json
import math
import tempfile
from typing import Any

from harness.artifacts import Epoch, Order, Record
from harness.files import remove_tree, write_text
from harness.fingerprints import digest
from harness.study.state import State
from harness.trial import decay_label

FOLDER = "tune"


def write_experiment(state: State) -> None:
    finished: dict[str, tuple[str, Record]] = {}
    for key in state.plan.trainings:
        if record := state.record(key):
            finished.setdefault(state.names[key], (state.plan.label(key), record))
    folder = state.output / FOLDER
    stamp = digest([(name, label, record.history[-1].ended) for name, (label, record) in finished.items()])
    index = folder / f"experiment_state-{stamp[:10]}.json"
    if not finished or index.is_file():
        return
    remove_tree(folder)
    trials = []
    for name, (label, record) in finished.items():
        config = Order(trial=record.trial, output=state.output, label=label).settings()
        results = [_result(epoch, record) | {"trial_id": name} for epoch in record.history]
        write_text(folder / name / "result.json", "".join(json.dumps(result) + "\n" for result in results))
        trials.append(_tune_trial(name, config, results))
    write_text(index, json.dumps({"trial_data": trials}))


def _result(epoch: Epoch, record: Record) -> dict[str, Any]:
    trial = record.trial
    top1 = {f"ema{decay_label(decay)}": epoch.top1.get(decay, math.nan) for decay in trial.decays}
    figures = epoch.model_dump(include={"epoch", "lr", "loss", "train_top1"}) | epoch.gates
    clock = {"training_iteration": epoch.epoch, "time_this_iter_s": epoch.seconds, "timestamp": epoch.ended}
    series = {f"{trial.evaluated_on}_top1/{name}": value for name, value in top1.items()}
    return figures | clock | series | {f"{trial.evaluated_on}_top1": next(iter(top1.values()))}


def _tune_trial(name: str, config: dict[str, Any], results: list[dict[str, Any]]) -> tuple[str, str]:
    from ray.train._internal.storage import StorageContext
    from ray.tune.experiment import Trial

    with tempfile.TemporaryDirectory() as elsewhere:  # ExperimentAnalysis puts the real place in
        storage = StorageContext(elsewhere, FOLDER, trial_dir_name=name)
    trial: Any = Trial("harness", config=config, trial_id=name, storage=storage, stub=True)
    trial.relative_logdir = trial.custom_trial_name = name
    trial.create_placement_group_factory()
    for result in results:
        trial.update_last_result(result)
    trial.set_status(Trial.TERMINATED)
    return trial.get_json_state()
