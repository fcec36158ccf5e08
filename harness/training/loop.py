"""Training one trial: a plain function, which Tune and `--serial` both call."""

import math
import platform
import time
import traceback
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

import harness
from harness.artifacts import Epoch, Record, Side, Trial, TrialFolder, code_fingerprint
from harness.data.batches import Batches, Rows
from harness.data.store import Store
from harness.errors import HarnessError
from harness.files import remove_partials, write_text
from harness.machine import keep_freed_memory
from harness.models import saved
from harness.models.task import Task
from harness.scores import Scores
from harness.training import checkpoint
from harness.training.learner import Learner, learning_rate

LOSS_CHECK_STEPS = 100  # reading the loss makes a GPU wait, so it is read only this often


@np.errstate(all="ignore")  # an overflow ends in a loss or scores that are not finite, which is reported
def train(trial: Trial, folder: TrialFolder, on_epoch: Callable[[Epoch], None], device: torch.device) -> None:
    """Train from the last checkpoint, if any, and publish the results. A failure leaves its cause in a file."""
    try:
        keep_freed_memory()
        remove_partials(folder.unfinished)
        run = Run(trial, device)
        history = checkpoint.restore(folder.checkpoint, run.learner)
        if history:
            on_epoch(history[-1])  # says where it resumes
        while len(history) < trial.recipe.train.epochs:
            history.append(run.epoch(len(history) + 1))
            checkpoint.save(folder.checkpoint, run.learner, history)
            on_epoch(history[-1])
        run.save_results(folder)
        folder.publish(run.record(history))
    except HarnessError as error:
        write_text(folder.failure, str(error))
        raise
    except Exception as error:
        write_text(folder.failure, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")
        raise


class Run:
    def __init__(self, trial: Trial, device: torch.device) -> None:
        store, split = Store(trial.store), trial.recipe.data.split
        if store.manifest.fingerprint != trial.fingerprint:
            raise HarnessError(f"{trial.store} has changed since the launch. Launch again.")
        self.trial, self.settings, self.device = trial, trial.recipe.train, device
        self.speedups = trial.gpu_speedups if device.type == "cuda" else ()
        self.batches = Batches(store, trial.recipe, device, resident="resident_data" in self.speedups)
        self.ids = store.column("id").astype(str)
        self.task = Task(layout=store.manifest.layout, classes=store.manifest.classes, bodies=self.batches.slots)
        self.learner = Learner(trial.recipe, self.task, trial.decays, device, self.speedups)
        self.train_rows: Rows = np.setdiff1d(store.rows(split, "train"), np.array(trial.held_out, np.int64))
        self.scored_rows: dict[Side, Rows] = {"test": store.rows(split, "test")}
        if trial.held_out:
            self.scored_rows["validation"] = np.array(trial.held_out)
        self._scores: dict[tuple[float, Side], Scores] = {}  # of the current weights
        self._lap = time.perf_counter()

    def epoch(self, number: int) -> Epoch:
        lr, loss, accuracy = self._learn(number)
        due = self.settings.evaluates(number, self.trial.evaluate_every)
        top1 = {decay: self.scores(decay, self.trial.evaluated_on).top_k(1) for decay in self.trial.decays if due}
        started, self._lap = self._lap, time.perf_counter()  # so that checkpoints and logging count too
        seconds = self._lap - started
        return Epoch(epoch=number, seconds=seconds, lr=lr, loss=loss, train_top1=100 * accuracy, top1=top1)

    def _learn(self, epoch: int) -> tuple[float, float, float]:
        self._scores.clear()
        self.learner.network.train()
        # DropPath draws from torch's generator. Seeded here, an epoch is the same after a restart.
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1)[0]))
        steps = self.settings.steps_per_epoch(len(self.train_rows))
        totals = torch.zeros(2, device=self.device)
        for done, group in enumerate(self.batches.groups(self.train_rows, self._weights(), epoch), start=1):
            step = (epoch - 1) * steps + done - 1
            lr = learning_rate(self.settings, step, steps)
            totals += self.learner.step(group, step, lr)
            if (done % LOSS_CHECK_STEPS == 0 or done == steps) and not math.isfinite(loss := totals[0].item()):
                raise self._diverged(f"The loss is not finite ({loss}) in epoch {epoch}, at learning rate {lr:.3g}")
        loss, accuracy = (totals / steps).tolist()
        return lr, loss, accuracy

    def _weights(self) -> NDArray[np.float64] | None:
        if not self.trial.hard_classes:
            return None
        is_hard = np.isin(self.batches.labels[self.train_rows], self.trial.hard_classes)
        return np.where(is_hard, self.trial.hard_weight, 1.0)

    def _diverged(self, symptom: str) -> HarnessError:
        return HarnessError(f"{symptom}: the training diverged. Lower train.lr, or set train.precision to fp32.")

    def scores(self, decay: float, side: Side) -> Scores:
        if (decay, side) not in self._scores:
            rows = self.scored_rows[side]
            probabilities = self.learner.probabilities(self.batches.in_order(rows), decay).cpu().numpy()
            self._scores[decay, side] = Scores(self.ids[rows], self.batches.labels[rows], probabilities)
        return self._scores[decay, side]

    def save_results(self, folder: TrialFolder) -> None:
        for decay, network in self.learner.averages.networks.items():
            for side in self.scored_rows:
                scores = self.scores(decay, side)
                if not np.isfinite(scores.probabilities).all():
                    raise self._diverged("The final scores are not finite")
                scores.save(folder.unfinished / self.trial.scores_file(decay, side))
            model = saved.SavedModel(network, self.trial.recipe.changed({"train.ema": decay}), self.task)
            saved.save(model, folder.unfinished / self.trial.weights_file(decay))

    def record(self, history: list[Epoch]) -> Record:
        on_gpu, threads = self.device.type == "cuda", torch.get_num_threads()
        environment = {
            "harness": harness.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "device": torch.cuda.get_device_name(self.device) if on_gpu else f"CPU × {threads}",
            "precision": str(self.learner.dtype).removeprefix("torch."),
        }
        return Record(
            trial=self.trial,
            code=code_fingerprint(),
            train_clips=len(self.train_rows),
            parameters=sum(parameter.numel() for parameter in self.learner.network.parameters()),
            environment=environment,
            history=history,
        )
