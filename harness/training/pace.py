"""A short measurement of how fast a recipe runs here, on random clips of the right shape."""

import math
import time
from collections.abc import Callable

import torch

from harness.config import Recipe
from harness.data.batches import Batch
from harness.gpu.verdicts import read_verdict, verdict_file
from harness.machine import keep_freed_memory
from harness.study.estimate import Pace
from harness.study.resources import Request
from harness.study.workload import Workload
from harness.task import Task
from harness.training.learner import Learner, compile_kernels
from harness.training.speedups import Speedups, candidates_for

SECONDS = 1.0  # at least, for each measurement


def measure(recipe: Recipe, work: Workload, request: Request, speedups: Speedups | None = None) -> Pace:
    """With `speedups` left to `auto`, a GPU takes those of an earlier check, or else those that usually win one."""
    keep_freed_memory()
    torch.set_num_threads(request.cpu)
    device = torch.device("cuda" if request.gpu else "cpu")
    clips, task = recipe.train.batch_size, Task(layout=work.layout, classes=work.classes, bodies=math.ceil(work.bodies))
    batch = Batch(
        torch.randn(clips, task.bodies, task.channels, recipe.data.frames, len(task.layout.joints), device=device),
        torch.arange(round(clips * work.bodies), device=device),
        torch.randint(len(task.classes), (clips,), device=device),
    )
    if not request.gpu:
        speedups = ()
    elif speedups is None:
        verdict = read_verdict(verdict_file(recipe, task, device))
        speedups = verdict.best.speedups if verdict else candidates_for(recipe)[-1]
    if "kernels" in speedups:
        compile_kernels(recipe, task, [batch])
    learner = Learner(recipe, task, [recipe.train.ema], device, speedups)
    training = _seconds(lambda: learner.step([batch], step=0, lr=0))
    evaluation = _seconds(lambda: learner.probabilities([batch], recipe.train.ema))
    return Pace(training / clips, evaluation / clips)


def _seconds(run: Callable[[], torch.Tensor]) -> float:
    run().cpu()  # warms up
    started, runs = time.perf_counter(), 0
    while runs < 2 or time.perf_counter() - started < SECONDS:
        run().cpu()
        runs += 1
    return (time.perf_counter() - started) / runs
