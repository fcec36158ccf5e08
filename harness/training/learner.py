"""A network with everything that changes as it learns: optimiser, loss scale and averages."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness import ops
from harness.config import GpuSpeedup, Recipe, Train
from harness.data.batches import Batch
from harness.files import Location
from harness.models import build, saved
from harness.models.precision import autocast, choose_dtype
from harness.task import Task
from harness.training.ema import Averages
from harness.training.graphs import GradientSums, Graphs

FIRST_SCALE, LOWEST_SCALE = 2.0**16, 2.0**-8  # of an fp16 loss. Each skipped step halves it.


def learning_rate(train: Train, step: int, steps_per_epoch: int) -> float:
    """A linear warm-up, then a cosine that reaches `final_lr` at the last step."""
    warmup, total = train.warmup_epochs * steps_per_epoch, train.epochs * steps_per_epoch
    if step < warmup:
        return train.lr * (step + 1) / warmup
    progress = (step - warmup) / max(1, total - warmup - 1)
    final = min(train.final_lr, train.lr)
    return final + (train.lr - final) * (1 + math.cos(math.pi * progress)) / 2


def batch_loss(logits: Tensor, labels: Tensor, train: Train) -> Tensor:
    """The mean loss of a batch."""
    return F.cross_entropy(logits, labels, label_smoothing=train.label_smoothing)


def make_optimizer(network: nn.Module, train: Train, fused: bool | None = None) -> torch.optim.Optimizer:
    parameters, decay = list(network.parameters()), train.weight_decay
    if train.optimizer == "adamw":
        return torch.optim.AdamW(parameters, train.lr, (train.momentum, 0.999), weight_decay=decay, fused=fused)
    optimizer = torch.optim.SGD(parameters, train.lr, train.momentum, weight_decay=decay, nesterov=True, fused=fused)
    # Fused SGD would leave these uninitialised if the loss scaler skipped its first step, as it often does.
    for parameter in parameters:
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        decays: Sequence[float],
        device: torch.device,
        speedups: Collection[GpuSpeedup] = (),
        start: Location | None = None,
    ) -> None:
        self.train = recipe.train
        self.device = device
        self.speedups = speedups
        self.dtype = choose_dtype(self.train.precision, device)
        torch.manual_seed(self.train.seed)
        self.network = (saved.fine_tunable(start, recipe, task) if start else build(recipe, task)).to(device)
        self.averages = Averages(self.network, decays, self.train)
        fused = device.type == "cpu" or "fused_optimizer" in speedups
        self.optimizer = make_optimizer(self.network, self.train, fused or None)
        self.scaler = torch.amp.GradScaler(device.type, FIRST_SCALE, enabled=self.dtype == torch.float16)

        self._forward = torch.compile(self.network) if "compile" in speedups else self.network
        self._graphs = Graphs() if "cuda_graphs" in speedups else None
        self._gradient_sums = GradientSums(self.network)
        self._lr = torch.zeros((), device=device)  # where a CUDA graph can read it

    def step(self, group: list[Batch], step: int, lr: float) -> Tensor:
        """One optimiser step on a group of batches. Returns its mean loss and accuracy, left on the device."""
        clips = sum(len(batch.labels) for batch in group)
        totals = torch.zeros(2, device=self.device)
        self.averages.set_step(step)
        if self._graphs is None:
            for batch in group:
                totals += self._backward(batch, clips)
        else:
            backward = functools.partial(self._backward_into_sums, clips=clips)
            for batch in group:
                totals += self._graphs.run_on_batch(f"backward of {clips} clips", backward, batch)

        settings = self.optimizer.param_groups[0]
        if self._graphs is None or not settings["fused"]:  # only a fused optimiser never waits for the GPU
            settings["lr"] = lr
            self._update()
        else:
            settings.update(lr=self._lr.fill_(lr), capturable=True)
            self._graphs.run("update", self._update)
        return totals

    def _backward(self, batch: Batch, clips: int) -> Tensor:
        """Add a batch's gradients, as its share of a step on `clips` clips. Returns its share of loss and accuracy."""
        if "compile" in self.speedups:
            torch._dynamo.maybe_mark_dynamic(batch.present, 0)  # one compilation for any number of bodies
        logits = self._logits(self._forward, batch)
        loss = batch_loss(logits, batch.labels, self.train) * (len(batch.labels) / clips)
        self.scaler.scale(loss).backward()
        return torch.stack([loss.detach(), (logits.argmax(dim=1) == batch.labels).sum() / clips])

    def _backward_into_sums(self, batch: Batch, clips: int) -> Tensor:
        totals = self._backward(batch, clips)
        self._gradient_sums.collect()
        return totals

    def _update(self) -> None:
        with self._gradient_sums.spent():
            if self.train.clip_gradients:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.network.parameters(), self.train.clip_gradients)
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.averages.update()

    def _logits(self, network: Callable[..., Tensor], batch: Batch) -> Tensor:
        with autocast(self.device, self.dtype), ops.gpu_kernels("kernels" in self.speedups):
            return network(batch.clips, batch.present).float()

    def keeps_skipping(self, planned_steps: int) -> bool:
        """Whether the loss scale has fallen beyond use, or a short training has skipped its every step."""
        return self.scaler.is_enabled() and self.scaler.get_scale() <= max(
            LOWEST_SCALE, FIRST_SCALE * 0.5**planned_steps
        )

    def gates(self) -> dict[str, float]:
        """How far each block has opened MJA (γ) and MCR (δ), which start shut."""
        return {
            f"{match[2]}_{match[3]}/block{int(match[1]) + 1:02}": parameter.item()
            for name, parameter in self.network.named_parameters()
            if (match := re.fullmatch(r"blocks\.(\d+)\.(mja|mcr)\.(gamma|delta)", name))
        }

    @torch.no_grad()
    def probabilities(self, batches: Iterable[Batch], decay: float) -> Tensor:
        """(clips, classes), by the average with this decay."""
        network = self.averages.networks[decay]
        if network.training:  # setting the mode walks every module, which takes a twentieth of one clip's time
            network.eval()
        forward = functools.partial(self._logits, network)
        if self._graphs is None:
            logits = [forward(batch) for batch in batches]
        else:
            logits = [self._graphs.run_on_batch(f"forward of {decay}", forward, batch) for batch in batches]
        return torch.cat(logits).softmax(dim=1)

    def stateful(self) -> dict[str, Any]:
        """Everything that has a `state_dict`, by name."""
        averages = {f"ema{decay}": network for decay, network in self.averages.networks.items() if decay}
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler} | averages


def compile_kernels(recipe: Recipe, task: Task, batches: list[Batch]) -> None:
    """Compile the Triton kernels for batches like these on all cores. Their first use would take them one by one."""
    from harness.ops.cuda.runtime import only_compiling

    learner = Learner(recipe, task, [0.0], batches[0].clips.device, ["kernels"])
    with only_compiling():
        learner.step(batches, step=0, lr=0)
        learner.probabilities(batches, 0.0)
