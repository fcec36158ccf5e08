"""ST-GCN (Yan, Xiong and Lin, 2018)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.config import Model
from harness.models.backbone import GraphNetwork, Place
from harness.models.layers import Norm, Pointwise, gather_joints
from harness.models.temporal import WideTemporalUnit
from harness.skeleton import Layout


def partitions(layout: Layout, strategy: str) -> NDArray[np.float32]:
    """(K, V, V): each joint's mean over itself and its neighbours, divided among K subsets."""
    own, children, parents = layout.partitions() > 0
    subsets = {
        "uniform": [own | children | parents],
        "distance": [own, children | parents],
        "spatial": [own, parents, children],  # root, centripetal, centrifugal
    }
    links = np.array(subsets[strategy], np.float32)
    return links / links.sum(axis=(0, 2))[:, None]


class SpatialUnit(nn.Module):
    """ReLU(norm(Σ_k (A_k ⊗ M_k) x W_k)): Eq. 10, with the edge importance M."""

    adjacency: Tensor

    def __init__(self, place: Place, settings: Model) -> None:
        super().__init__()
        self.register_buffer("adjacency", torch.from_numpy(partitions(place.layout, settings.partition)), False)
        self.importance = nn.Parameter(torch.ones_like(self.adjacency)) if settings.edge_importance else None
        self.value = Pointwise(place.inputs, place.outputs, stack=len(self.adjacency))
        self.norm = Norm(place.norm, place.outputs)

    def forward(self, x: Tensor, refinement: Tensor | None) -> Tensor:
        adjacency = (self.adjacency if self.importance is None else self.adjacency * self.importance)[:, None]
        adjacency = adjacency if refinement is None else adjacency + refinement
        return self.norm(gather_joints(adjacency, self.value(x)), relu=True)


class StGcn(GraphNetwork):
    def units(self, place: Place, settings: Model) -> tuple[nn.Module, nn.Module]:
        return SpatialUnit(place, settings), WideTemporalUnit(place.outputs, place.stride, place.norm, place.gain)
