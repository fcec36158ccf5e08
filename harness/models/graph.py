"""CTR-GCN's graph convolution, with a topology per body, partition and channel."""

import torch
from torch import Tensor, nn

from harness import kernels
from harness.kernels.aggregate import Aggregate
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
        shared = self._shared_topology(pooled, refinement).expand(-1, x.shape[0], -1, -1)
        rows = [self.alpha * self.expand, self.alpha * self.expand_bias, torch.ones_like(self.expand_bias)]
        values, bias = self.value.unbiased(x).unflatten(-1, (partitions, -1)), self.value.bias.view(partitions, -1)
        gathered = aggregate(first, second, shared, torch.cat(rows, dim=1), values, bias)
        return self.norm(gathered, add=self.skip(x), relu=True)

    def _shared_topology(self, pooled: Tensor, refinement: Tensor | None) -> Tensor:
        """(K, B or 1, V, V): the adjacency with SSRE, MRA and MCR."""
        shared = (self.adjacency + self.ssre() if self.ssre else self.adjacency)[:, None]
        if self.mra:
            shared = shared + self.mra(pooled)
        return shared if refinement is None else shared + refinement


def aggregate(first: Tensor, second: Tensor, shared: Tensor, expansion: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Eq. 8: values (B, T, V, K, C), with their bias (K, C), gathered along each partition's topology.

    `first` and `second` are (K, B, V, hidden), `shared` is (K, B, V, V) and `expansion` (K, hidden + 2, C).
    """
    if kernels.handle(values):
        return Aggregate.apply(first, second, shared, expansion, values, bias)
    # Matrix products over the last two axes, because onnxruntime's einsum is many times slower.
    first, second, shared = (
        first.permute(1, 0, 3, 2),
        second.permute(1, 0, 3, 2),
        shared.permute(1, 0, 3, 2)[:, :, None],
    )
    relation = (first[..., None, :] - second[..., None]).tanh()
    factor = torch.cat([relation, torch.ones_like(shared), shared], dim=2).to(values.dtype)
    topology = (expansion.mT.to(values.dtype) @ factor.flatten(3)).unflatten(3, shared.shape[3:])  # (B, K, C, v, u)
    by_channel = (values + bias.to(values.dtype)).permute(0, 3, 4, 1, 2)
    return (by_channel @ topology).sum(dim=1).permute(0, 2, 3, 1).contiguous()
