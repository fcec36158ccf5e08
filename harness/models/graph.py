"""CTR-GCN's graph convolution, with a topology per body, partition and channel."""

import torch
from torch import Tensor, nn

from harness.models.layers import Norm, NormKind, Pointwise, Projection, kaiming, temporal_mean
from harness.models.topology import MultiRangeAttention, StaticSpatialRelationEncoding
from harness.skeleton import Layout


class GraphUnit(nn.Module):
    """out[u, c] = Σ_k Σ_v (α · expand_k(tanh(first_k[u] − second_k[v]))[c] + A_k[u, v]) · value_k[v, c].

    The topology in brackets is the largest tensor of the network, so nothing is ever added to it or
    multiplied into it. Its bias and the terms that all channels share are appended to the narrow
    `tanh` factor instead, and one matrix product builds the whole.
    """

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
        self.skip = nn.Identity() if inputs == outputs else Projection(inputs, outputs, 1, norm)
        self.ssre: StaticSpatialRelationEncoding | None = None
        self.mra: MultiRangeAttention | None = None

    def forward(self, x: Tensor, refinement: Tensor | None = None) -> Tensor:
        """(B, T, V, inputs) to (B, T, V, outputs). `refinement` (B, V, V) is the δ S of Eq. 7."""
        partitions = len(self.adjacency)
        pooled = temporal_mean(x)  # the projections are linear, so pooling can come first
        first, second = self.first_second(pooled).unflatten(-1, (2, partitions, -1)).permute(2, 3, 0, 1, 4)
        relation = (first[:, :, :, None] - second[:, :, None]).tanh()  # (K, B, V, V, hidden)
        shared = self._shared_topology(pooled, refinement).expand(relation.shape[:-1])[..., None]
        factor = torch.cat([relation, torch.ones_like(shared), shared], dim=-1)
        bias = self.expand_bias
        expansion = torch.cat([self.alpha * self.expand, self.alpha * bias, torch.ones_like(bias)], dim=1)
        values = self.value(x).unflatten(-1, (partitions, -1))
        return self.norm(aggregate(factor, expansion, values), add=self.skip(x), relu=True)

    def _shared_topology(self, pooled: Tensor, refinement: Tensor | None) -> Tensor:
        """(K, B or 1, V, V): the adjacency with SSRE, MRA and MCR."""
        shared = (self.adjacency + self.ssre() if self.ssre else self.adjacency)[:, None]
        if self.mra:
            shared = shared + self.mra(pooled)
        return shared if refinement is None else shared + refinement


def aggregate(factor: Tensor, expansion: Tensor, values: Tensor) -> Tensor:
    """Eq. 8 with the topology factor (K, B, V, V, R) @ expansion (K, R, C), over values (B, T, V, K, C)."""
    topology = torch.einsum("kbuvr,krc->kbuvc", factor.to(values.dtype), expansion.to(values.dtype))
    return torch.einsum("kbuvc,btvkc->btuc", topology, values).contiguous()
