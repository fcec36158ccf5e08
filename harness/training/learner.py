"""A network with everything that changes as it learns: optimiser, loss scale and averages."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.config import GpuSpeedup, Recipe, Train
from harness.data.batches import Batch
from harness.files import Location
from harness.models import build, saved
from harness.models.precision import autocast, choose_dtype
from harness.task import Task
from harness.training.ema import Averages
from harness.training.graphs import Graphed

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
        train = recipe.train
        torch.manual_seed(train.seed)
        self.device, self.dtype = device, choose_dtype(train.precision, device)
        self.network = (saved.fine_tunable(start, recipe, task) if start else build(recipe, task)).to(device)
        self.averages = Averages(self.network, decays, train)
        fused = device.type == "cpu" or "fused_optimizer" in speedups or None
        self.optimizer, self.clip_gradients = make_optimizer(self.network, train, fused), train.clip_gradients
        self.train = train
        self.scaler = torch.amp.GradScaler(device.type, FIRST_SCALE, enabled=self.dtype == torch.float16)
        self._compiled = torch.compile(self.network) if "compile" in speedups else None
        self._graphed = Graphed(self._add_gradients) if "cuda_graphs" in speedups else None

    def step(self, group: list[Batch], step: int, lr: float) -> Tensor:
        """One optimiser step on a group of batches. Returns its mean loss and accuracy, left on the device."""
        clips = sum(len(batch.labels) for batch in group)
        totals = torch.zeros(2, device=self.device)
        for batch in group:
            totals += (self._graphed or self._add_gradients)(batch, clips)
        self.optimizer.param_groups[0]["lr"] = lr
        if self.clip_gradients:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.clip_gradients)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self._graphed)  # a graph writes to the same tensors each time
        self.averages.update(step)
        return totals

    def _add_gradients(self, batch: Batch, clips: int) -> Tensor:
        if self._compiled is not None:
            torch._dynamo.maybe_mark_dynamic(batch.present, 0)  # one compilation for any number of bodies
        with autocast(self.device, self.dtype):
            logits = (self.network if self._compiled is None else self._compiled)(batch.clips, batch.present)
        loss = batch_loss(logits.float(), batch.labels, self.train) * (len(batch.labels) / clips)
        self.scaler.scale(loss).backward()
        return torch.stack([loss.detach(), (logits.argmax(dim=1) == batch.labels).sum() / clips])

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

    @torch.inference_mode()
    def probabilities(self, batches: Iterable[Batch], decay: float) -> Tensor:
        """(clips, classes), by the average with this decay."""
        network = self.averages.networks[decay].eval()
        with autocast(self.device, self.dtype):
            return torch.cat([network(batch.clips, batch.present) for batch in batches]).float().softmax(dim=1)

    def stateful(self) -> dict[str, Any]:
        """Everything that has a `state_dict`, by name."""
        averages = {f"ema{decay}": network for decay, network in self.averages.networks.items() if decay}
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler} | averages
