"""CTR-GCN's graph convolution, with a topology per body, partition and channel."""

import torch
from torch import Tensor, nn

from harness import ops
from harness.models.layers import Norm, NormKind, Pointwise, Projection, Shortcut, kaiming
from harness.models.topology import MultiRangeAttention, StaticSpatialRelationEncoding
from harness.skeleton import Layout


class GraphUnit(nn.Module):
    """Eq. 8: out[u, c] = Σ_k Σ_v (α · expand_k(tanh(first_k[u] − second_k[v]))[c] + A_k[u, v]) · value_k[v, c]."""

    def __init__(self, inputs: int, outputs: int, layout: Layout, norm: NormKind) -> None:
        super().__init__()
        self.adjacency = nn.Parameter(torch.from_numpy(layout.partitions()))
        partitions = len(self.adjacency)
        self.hidden = 8 if inputs <= 3 else max(inputs // 8, 2)
        self.first_second = Pointwise(inputs, self.hidden, stack=2 * partitions)
        self.expand = kaiming(partitions, self.hidden, outputs, fan_out=outputs)
        self.expand_bias = nn.Parameter(torch.zeros(partitions, 1, outputs))
        self.alpha = nn.Parameter(torch.zeros(()))
        self.value = Pointwise(inputs, outputs, stack=partitions)
        self.norm = Norm(norm, outputs, gain=1e-6)
        self.skip = Shortcut() if inputs == outputs else Projection(inputs, outputs, 1, norm)
        self.ssre: StaticSpatialRelationEncoding | None = None
        self.mra: MultiRangeAttention | None = None

    def forward(self, x: Tensor, refinement: Tensor | None = None) -> Tensor:
        """(B, T, V, inputs) to (B, T, V, outputs). `refinement` (B, V, V) is the δ S of Eq. 7."""
        partitions = len(self.adjacency)
        pooled = ops.temporal_mean(x)  # the projections are linear, so pooling can come first
        first, second = self.first_second(pooled).unflatten(-1, (2, partitions, -1)).unbind(dim=2)
        relation = ops.Relation(first, second, self.expand, self.expand_bias, self.alpha)
        shared = self._shared_topology(pooled, refinement).unsqueeze(2)  # all channels are one group
        values = self.value.unbiased(x).unflatten(-1, (partitions, -1))
        gathered = ops.aggregate(values, self.value.bias.view(partitions, -1), shared, relation)
        return self.norm(gathered, add=self.skip(x), relu=True)

    def _shared_topology(self, pooled: Tensor, refinement: Tensor | None) -> Tensor:
        """(B or 1, K, V, V): the adjacency with SSRE, MRA and MCR."""
        static = self.adjacency + self.ssre() if self.ssre else self.adjacency
        dynamic = refinement
        if self.mra:
            attention = self.mra(pooled)
            dynamic = attention if refinement is None else attention + refinement
        if dynamic is None:
            return static[None]
        return static + dynamic[:, None]
