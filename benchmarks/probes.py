"""Measurements that need a process of their own: `python -m benchmarks.probes JOB TRIAL_FOLDER`.

Each works from a finished trial, and prints its figures as JSON.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from harness.artifacts import Order, Record
from harness.machine import keep_freed_memory
from harness.training.checkpoint import Checkpoints
from harness.training.loop import Run


def evaluate(run: Run) -> dict[str, float]:
    """As a launch scores the test split, data path included; then every second clip on its own."""
    rows, decay = run.scored_rows["test"], run.trial.decays[0]
    run.learner.probabilities(run.batches.in_order(rows[-16:]), decay)  # warms up
    started = time.perf_counter()
    run.scores(decay, "test")
    batched, times = len(rows) / (time.perf_counter() - started), []
    for row in rows[::2]:
        started = time.perf_counter()
        run.learner.probabilities([run.batches.load(row[None])], decay)
        times.append(time.perf_counter() - started)
    return {"clips/s": batched, "single clips/s": 1 / statistics.mean(times[2:])}


def overhead(run: Run) -> dict[str, float]:
    """The seconds of an epoch that go to making its batches and writing its checkpoint."""
    history = [run.epoch(1)]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        checkpoints = Checkpoints(Order(trial=run.trial, output=Path(folder)))  # once for a trial
        checkpoints.restore(run.learner, run.task)
        started = time.perf_counter()
        for _ in run.batches.groups(run.train_rows, None, epoch=2):
            pass
        checkpoints.save(run.learner, history)
        return {"seconds": time.perf_counter() - started}


def private_memory(run: Run) -> dict[str, float]:
    """How much memory that is the process's own, rather than a shared file's, reading every clip takes."""

    def private() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    before = private()
    for _ in run.batches.in_order(run.train_rows):
        pass
    return {"MiB": (private() - before) / 2**20, "data MiB": run.batches.points.nbytes / 2**20}


if __name__ == "__main__":
    keep_freed_memory()
    trial = Record.model_validate_json(Path(sys.argv[2], "trial.json").read_bytes()).trial
    print(json.dumps(globals()[sys.argv[1]](Run(trial, torch.device("cpu")))))
