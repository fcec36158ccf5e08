"""Training one trial: a plain function, which Tune and `--serial` both call."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch
from numpy.typing import NDArray

import harness
from harness import motion_maps
from harness.artifacts import Epoch, Order, Record
from harness.borrowing import require_unchanged
from harness.cards import read_card
from harness.data.batches import Batches, Rows
from harness.data.cache import Decoded
from harness.data.leaks import marks
from harness.data.pose_statistics import training_statistics
from harness.errors import BadRecipe, GpuUnavailable, HarnessError
from harness.failures import LESS_MEMORY
from harness.files import Location, remove_partials, remove_tree
from harness.fingerprints import Probe
from harness.gpu.devices import is_mostly_taken, problem_with
from harness.machine import keep_freed_memory, processor
from harness.models import saved
from harness.ops import compilation
from harness.scores import Scores
from harness.task import Task
from harness.training.checkpoint import Checkpoints
from harness.training.inspection import count_flops, map_motion
from harness.training.learner import Learner, compile_kernels, learning_rate
from harness.training.speedups import Speedups, choose_speedups
from harness.trial import Side, Trial

LOSS_CHECK_STEPS = 100  # reading the loss makes a GPU wait, so it is read only this often


@np.errstate(all="ignore")  # an overflow ends in a loss or scores that are not finite, which is reported
def train(order: Order, on_epochs: Callable[[list[Epoch]], None], device: torch.device) -> None:
    """Train from the last checkpoint, if any, and publish the results.

    `on_epochs` gets each epoch once it is safe in a checkpoint, and those of earlier runs all together.
    """
    keep_freed_memory()
    if device.type == "cuda" and (problem := problem_with(device)):
        raise GpuUnavailable(f"{_gpu_in_use()} {problem}")
    remove_partials(order.folder.unfinished)
    with _naming_a_lack_of_memory(device):
        checkpoints = Checkpoints(order)
        run = Run(checkpoints.trial, device, choose_speedups(order.trial, device, order.trainings))
        history = checkpoints.restore(run.learner, run.task)
        draw = _curves(order.model_copy(update={"trial": run.trial}), history)
        if history:
            on_epochs(history[:])
        while len(history) < order.trial.recipe.train.epochs:
            history.append(checkpoints.without_young_averages(run.epoch(len(history) + 1)))
            checkpoints.save(run.learner, history)
            draw(history[-1])
            on_epochs(history[-1:])
        remove_tree(order.folder.results)
        run.save_results(order.folder.results)
        order.folder.publish(run.record(history, checkpoints.code, checkpoints.probe))
    if checkpoints.postponed:
        every_decay = order.trial.with_decays([*run.trial.decays, *checkpoints.postponed])
        del run  # and with it the first run's memory
        train(order.model_copy(update={"trial": every_decay}), on_epochs, device)


def _curves(order: Order, history: list[Epoch]) -> Callable[[Epoch], None]:
    if not find_spec("tensorboardX"):  # `--serial` is also for machines that have only the essentials
        return lambda epoch: None
    from harness.curves import Curves

    return Curves(order, history).add


def _clock() -> float:
    """Seconds, without those of compiling, which would wreck the estimate of the time left."""
    return time.perf_counter() - compilation.seconds_so_far()


def _gpu_in_use() -> str:
    """Its name for people. A trial uses the first GPU that it can see."""
    number = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return f"GPU {number} on {platform.node()}"


@contextmanager
def _naming_a_lack_of_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, MemoryError) or re.search("out of memory|allocate memory|ALLOC_FAILED", str(error)):
            on_gpu = device.type == "cuda" and "CUDA" in str(error)
            if on_gpu and is_mostly_taken(device):
                raise GpuUnavailable(f"{_gpu_in_use()} is full: other processes hold most of its memory.") from None
            raise HarnessError(f"The {'GPU' if on_gpu else 'machine'} ran out of memory. {LESS_MEMORY}") from None
        raise


class Run:
    def __init__(self, trial: Trial, device: torch.device, speedups: Speedups = ()) -> None:
        store, split = Decoded(trial.store, trial.fingerprint), trial.recipe.data.split
        self.trial, self.settings, self.device = trial, trial.recipe.train, device
        self.speedups = speedups
        self.batches = Batches(store, trial.recipe, device, resident="resident_data" in self.speedups)
        self.ids = store.column("id").astype(str)
        self.task = self.batches.task
        require_unchanged(trial)
        start = trial.borrowed.init
        self.train_rows: Rows = np.setdiff1d(store.rows(split, "train"), np.array(trial.held_out, np.int64))
        if "kernels" in (trial.gpu_speedups or ()) and device.type == "cuda":  # or else the check has compiled them
            compilation.announce()
            compile_kernels(trial.recipe, self.task, [next(self.batches.in_order(self.train_rows))])
        self.learner = Learner(trial.recipe, self.task, trial.decays, device, self.speedups, start)
        self.scored_rows: dict[Side, Rows] = {"test": store.rows(split, "test")} if trial.tested else {}
        if trial.held_out:
            self.scored_rows["validation"] = np.array(trial.held_out)
        self._scores: dict[tuple[float, Side], Scores] = {}  # of the current weights
        self._lap = _clock()

    def epoch(self, number: int) -> Epoch:
        lr, loss, accuracy = self._learn(number)
        due = self.settings.evaluates(number, self.trial.evaluate_every)
        top1 = {decay: self.scores(decay, self.trial.evaluated_on).top_k(1) for decay in self.trial.decays if due}
        started, self._lap = self._lap, _clock()  # so that checkpoints and logging count too
        figures = {"lr": lr, "loss": loss, "train_top1": 100 * accuracy, "top1": top1, "gates": self.learner.gates()}
        return Epoch.model_validate({"epoch": number, "seconds": self._lap - started, "ended": time.time()} | figures)

    def _learn(self, epoch: int) -> tuple[float, float, float]:
        self._scores.clear()
        self.learner.network.train()
        # DropPath draws from torch's generator. Seeded here, an epoch is the same after a restart.
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1)[0]))
        steps = self.settings.steps_per_epoch(len(self.train_rows))
        totals = torch.zeros(2, device=self.device)
        for done, group in enumerate(self.batches.groups(self.train_rows, self.weights(), epoch), start=1):
            step = (epoch - 1) * steps + done - 1
            lr = learning_rate(self.settings, step, steps)
            totals += self.learner.step(group, step, lr)
            if done % LOSS_CHECK_STEPS == 0 or done == steps:
                if not math.isfinite(loss := totals[0].item()):
                    raise self._diverged(f"The loss is not finite ({loss}) in epoch {epoch}, at learning rate {lr:.3g}")
                if self.learner.keeps_skipping(self.settings.epochs * steps):
                    raise BadRecipe(
                        f"The fp16 gradients overflow at every loss scale in epoch {epoch}, so the steps are skipped "
                        "and nothing is learnt. Set train.precision to bf16 or fp32, or lower train.lr."
                    )
        loss, accuracy = (totals / steps).tolist()
        return lr, loss, accuracy

    def weights(self) -> NDArray[np.float64] | None:
        """The sampler's, for each training clip."""
        if not self.trial.hard_classes:
            return None
        is_hard = np.isin(self.batches.labels[self.train_rows], self.trial.hard_classes)
        return np.where(is_hard, self.trial.hard_weight, 1.0)

    def _diverged(self, symptom: str) -> BadRecipe:
        return BadRecipe(f"{symptom}: the training diverged. Lower train.lr, or set train.precision to fp32.")

    def scores(self, decay: float, side: Side) -> Scores:
        if (decay, side) not in self._scores:
            rows = self.scored_rows[side]
            probabilities = self.learner.probabilities(self.batches.in_order(rows), decay).cpu().numpy()
            self._scores[decay, side] = Scores(self.ids[rows], self.batches.labels[rows], probabilities)
        return self._scores[decay, side]

    def _trained_task(self) -> Task:
        """The task with what a saved model knows of its training clips: which they were, and what they looked like."""
        start = self.trial.borrowed.init
        inherited = read_card(start.read_bytes(), start).task.trained_on if start else ""
        trained_on = inherited + marks(self.batches.raw(self.train_rows))
        poses = training_statistics(self.task, self.train_rows, self.batches.raw)
        return self.task.model_copy(update={"trained_on": trained_on, "poses": poses})

    def save_results(self, folder: Location) -> None:
        task = self._trained_task()
        for decay, network in self.learner.averages.networks.items():
            for side in self.scored_rows:
                scores = self.scores(decay, side)
                if not np.isfinite(scores.probabilities).all():
                    raise self._diverged("The final scores are not finite")
                scores.save(folder / self.trial.scores_file(decay, side))
            recipe = self.trial.recipe.changed({"train.ema": decay})
            saved.save(saved.SavedModel(network, recipe, task), folder / self.trial.weights_file(decay))
        network = self.learner.averages.networks[self.trial.decays[0]]
        if not self.trial.held_out and (
            maps := map_motion(network, self.batches, self.scored_rows["test"], self.learner.dtype)
        ):
            maps.save(folder / motion_maps.FILE)

    def record(self, history: list[Epoch], code: str, probe: Probe | None) -> Record:
        on_gpu, threads = self.device.type == "cuda", torch.get_num_threads()
        environment = {
            "harness": harness.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
            "device": torch.cuda.get_device_name(self.device) if on_gpu else f"{processor()} × {threads}",
            "precision": str(self.learner.dtype).removeprefix("torch."),
        }
        if on_gpu:
            environment["speedups"] = ", ".join(self.speedups) or "none"
        return Record(
            trial=self.trial,
            code=code,
            probe=probe,
            train_clips=len(self.train_rows),
            parameters=sum(parameter.numel() for parameter in self.learner.network.parameters()),
            flops=None
            if self.trial.held_out
            else count_flops(self.learner.network, self.task, self.trial.recipe.data.frames, self.device),
            environment=environment,
            history=history,
        )
