"""What a Tune trial runs, and the form in which its epochs reach Tune's logs."""

import math
import os
from pathlib import Path
from typing import Any

import ray
from ray import tune

from harness.artifacts import Epoch, Trial, TrialFolder, decay_label


def run_trial(config: dict[str, Any], output: Path, home: str) -> None:
    os.environ["HOME"] = home  # Ray's processes start with a stand-in; caches and credentials are in this one

    import torch  # here, so that the driver can pickle this function without loading torch

    from harness.training.loop import train

    folder = TrialFolder(output, config["trial"])
    trial = Trial.model_validate_json(folder.order.read_bytes())
    # An actor is reused from trial to trial, and it can see GPUs that it was not given.
    torch.set_num_threads(config["cpu"])
    device = torch.device("cuda" if ray.get_gpu_ids() else "cpu")
    try:
        train(trial, folder, lambda epoch: tune.report(to_metrics(epoch, trial)), device)
    finally:
        torch.cuda.empty_cache()


def to_metrics(epoch: Epoch, trial: Trial) -> dict[str, Any]:
    """The first report fixes the CSV's columns, so an epoch without an evaluation reports NaN."""
    series = {f"ema{decay_label(decay)}": epoch.top1.get(decay, math.nan) for decay in trial.decays}
    step = {"timesteps_total": epoch.epoch}  # TensorBoard's x axis
    return epoch.model_dump(exclude={"top1"}) | step | {f"{trial.evaluated_on}_top1": series}


def from_metrics(metrics: dict[str, Any]) -> Epoch:
    series = metrics.get("test_top1") or metrics["validation_top1"]
    top1 = {float(name.removeprefix("ema")): value for name, value in series.items() if not math.isnan(value)}
    return Epoch.model_validate(metrics | {"top1": top1})
