"""Networks. Each takes clips (N, M, C, T, V) and returns logits (N, classes)."""

from collections.abc import Callable

from torch import nn

from harness.config import Model, Recipe
from harness.models import custom
from harness.models.ctr_gcn import CtrGcn
from harness.task import Task

NETWORKS: dict[str, Callable[[Model, Task], nn.Module]] = {
    "ctr_gcn": CtrGcn,
    "te_stgcn": CtrGcn,
    "ma_stgcn": CtrGcn,
}


def build(recipe: Recipe, task: Task) -> nn.Module:
    settings = recipe.resolved().model
    return (custom.adapted(settings.name) if settings.is_custom else NETWORKS[settings.name])(settings, task)
