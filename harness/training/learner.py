"""A network with everything that changes as it learns: optimiser, loss scale and averages."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.config import Recipe, Train
from harness.data.batches import Batch
from harness.models import build
from harness.models.task import Task
from harness.training.ema import Averages
from harness.training.precision import autocast, choose_dtype


def learning_rate(train: Train, step: int, steps_per_epoch: int) -> float:
    """A linear warm-up, then a cosine that reaches `final_lr` at the last step."""
    warmup, total = train.warmup_epochs * steps_per_epoch, train.epochs * steps_per_epoch
    if step < warmup:
        return train.lr * (step + 1) / warmup
    progress = (step - warmup) / max(1, total - warmup - 1)
    return train.final_lr + (train.lr - train.final_lr) * (1 + math.cos(math.pi * progress)) / 2


class Learner:
    def __init__(self, recipe: Recipe, task: Task, decays: Sequence[float], device: torch.device) -> None:
        train = recipe.train
        torch.manual_seed(train.seed)
        self.device, self.dtype = device, choose_dtype(train.precision, device)
        self.network = build(recipe, task).to(device)
        self.averages = Averages(self.network, decays, train)
        self.optimizer = torch.optim.SGD(
            self.network.parameters(),
            train.lr,
            train.momentum,
            weight_decay=train.weight_decay,
            nesterov=True,
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def step(self, group: list[Batch], step: int, lr: float) -> Tensor:
        """One optimiser step on a group of batches. Returns its mean loss and accuracy, left on the device."""
        clips = sum(len(batch.labels) for batch in group)
        totals = torch.zeros(2, device=self.device)
        for batch in group:
            with autocast(self.device, self.dtype):
                logits = self.network(batch.clips, batch.present)
            loss = F.cross_entropy(logits.float(), batch.labels, reduction="sum") / clips
            self.scaler.scale(loss).backward()
            totals += torch.stack([loss.detach(), (logits.argmax(dim=1) == batch.labels).sum() / clips])
        self.optimizer.param_groups[0]["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.averages.update(step)
        return totals

    def stateful(self) -> dict[str, Any]:
        """Everything that has a `state_dict`, by name."""
        averages = {f"ema{decay}": network for decay, network in self.averages.networks.items() if decay}
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler} | averages
