"""Choosing a trial's GPU speed-ups. No test can vouch for a user's card and driver, so each is proved where it runs.

The check runs in a child process, because an illegal memory access ruins a process's CUDA context.
"""

import logging
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from filelock import FileLock
from pydantic import BaseModel

from harness.config import GpuSpeedup, Recipe
from harness.data.cache import Decoded
from harness.gpu.verdicts import Measurement, Verdict, device_name, read_verdict, verdict_file, write_verdict
from harness.machine import python_module
from harness.trial import Trial

type Speedups = tuple[GpuSpeedup, ...]

CANDIDATES: list[Speedups] = [
    (),
    ("cuda_graphs", "fused_optimizer"),
    ("kernels", "fused_optimizer"),
    ("kernels", "cuda_graphs", "fused_optimizer"),
]
# A graph replays kernels and no Python. A user's network may count steps or draw random numbers in Python, which
# a check of a few steps would not show.
CUSTOM_CANDIDATES: list[Speedups] = [(), ("fused_optimizer",), ("kernels", "fused_optimizer")]

CHECK_SECONDS = 600  # a first check compiles the kernels
FEWEST_BATCHES = 2000  # in a whole study, to repay the check. Plain torch takes a minute or two for them.

log = logging.getLogger(__name__)


class CheckRequest(BaseModel):
    """What the child process is asked to do."""

    trial: Trial
    device: str
    candidates: list[Speedups]
    results: Path  # it appends a line for each candidate


def candidates_for(recipe: Recipe) -> list[Speedups]:
    """Plain torch first, and the one that is usually fastest last."""
    return CUSTOM_CANDIDATES if recipe.model.is_custom else CANDIDATES


def choose_speedups(trial: Trial, device: torch.device, trainings: int = 1) -> Speedups:
    """Those that the study forces, or else the fastest that pass. The study has that many trainings to do."""
    if device.type != "cuda":
        return ()
    if trial.gpu_speedups is not None:
        return trial.gpu_speedups
    verdict = find_verdict(trial, device, trainings)
    return verdict.best.speedups if verdict else ()


def find_verdict(trial: Trial, device: torch.device, trainings: int) -> Verdict | None:
    """The verdict for this kind of trial, from the cache or from a new check. None if a check would not pay."""
    store = Decoded(trial.store, trial.fingerprint)
    file = verdict_file(trial.recipe, store.task(), device, trial.borrowed.network_code)
    train = trial.recipe.train
    if trainings * train.epochs * steps_per_epoch(trial) * train.accumulate < FEWEST_BATCHES:
        return read_verdict(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):  # trials that start together wait for one check
        verdict = read_verdict(file)
        if verdict is None:
            log.warning(f"Checking the GPU speed-ups for {trial.recipe.model.name}. The first time compiles kernels.")
            candidates = candidates_for(trial.recipe)
            verdict = Verdict(measured_at=time.time(), measurements=check(trial, device, candidates))
            write_verdict(file, verdict)
            log.warning(describe(verdict, trial, device))
    return verdict


def check(
    trial: Trial, device: torch.device, candidates: Sequence[Speedups], seconds: float = CHECK_SECONDS
) -> list[Measurement]:
    """Measure each candidate. One that kills or hangs the child fails, and a new child goes on with the next."""
    measurements: list[Measurement] = []
    while remaining := list(candidates[len(measurements) :]):
        with tempfile.NamedTemporaryFile("r", prefix="speedups-") as results:
            request = CheckRequest(trial=trial, device=str(device), candidates=remaining, results=Path(results.name))
            ending = _run_child(request, seconds)
            found = [Measurement.model_validate_json(line) for line in results]
        measurements += found
        if len(found) < len(remaining):
            measurements.append(Measurement(speedups=remaining[len(found)], problem=ending))
    return measurements


def _run_child(request: CheckRequest, seconds: float) -> str:
    """Returns how the child ended, for the candidate that it did not finish."""
    try:
        child = python_module("harness.training.speedup_check", seconds=seconds, stdin=request.model_dump_json())
    except subprocess.TimeoutExpired:
        return f"did not finish within {seconds:g} s"
    if child.returncode < 0:
        return f"crashed with signal {-child.returncode}"
    last_line = child.stderr.strip().rpartition("\n")[2]
    return f"failed: {last_line:.200}"


def describe(verdict: Verdict, trial: Trial, device: torch.device) -> str:
    """One line on what was chosen, and on whatever failed."""
    best, plain = verdict.best, verdict.measurements[0]
    line = f"{trial.recipe.model.name} on {device_name(device)} uses {_named(best.speedups)}"
    if best.speedups and not plain.problem:
        line += f", which agree with plain torch and are {plain.seconds / best.seconds:.1f} times as fast"
    failures = [f" {_named(failed.speedups)} {failed.problem}." for failed in verdict.measurements if failed.problem]
    return f"{line}.{''.join(failures)}"


def _named(speedups: Speedups) -> str:
    return " + ".join(speedups) or "plain torch"


def steps_per_epoch(trial: Trial) -> int:
    clips = len(Decoded(trial.store, trial.fingerprint).rows(trial.recipe.data.split, "train"))
    return trial.recipe.train.steps_per_epoch(clips - len(trial.held_out))
