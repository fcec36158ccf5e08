"""Networks. Each takes clips (N, M, C, T, V) and returns logits (N, classes)."""

from collections.abc import Callable

from torch import nn

from harness.config import Model, Recipe
from harness.models import custom
from harness.models.agcn import Agcn
from harness.models.clip_cnn import ClipCnn
from harness.models.ctr_gcn import CtrGcn
from harness.models.p_lstm import PartAwareLstm
from harness.models.pose_c3d import PoseC3d
from harness.models.st_gcn import StGcn
from harness.task import Task

NETWORKS: dict[str, Callable[[Model, Task], nn.Module]] = {
    "ctr_gcn": CtrGcn,
    "te_stgcn": CtrGcn,
    "ma_stgcn": CtrGcn,
    "st_gcn": StGcn,
    "agcn": Agcn,
    "p_lstm": PartAwareLstm,
    "clip_cnn": ClipCnn,
    "pose_c3d": PoseC3d,
}


def build(recipe: Recipe, task: Task, download: bool = True) -> nn.Module:
    """Without `download`, no pretrained weights are fetched: the caller has its own."""
    settings = recipe.resolved().model
    settings = settings if download else settings.model_copy(update={"pretrained": False})
    make = custom.adapted(settings.name) if settings.is_custom else NETWORKS[settings.name]
    return make(settings, task.model_copy(update={"layout": task.layout_after(recipe)}))
