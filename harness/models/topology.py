"""SSRE and MRA, the two terms that turn CTR-GCN into TE-STGCN.

The paper names them (section 3.2) and defines neither. These are reconstructions from the names.
Both are zero at initialisation.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from harness import ops
from harness.models.layers import Pointwise
from harness.skeleton import Layout


class StaticSpatialRelationEncoding(nn.Module):
    """SSRE: a learned bias on each partition's adjacency, indexed by the hop distance between the joints."""

    at_distance: Tensor

    def __init__(self, layout: Layout, partitions: int) -> None:
        super().__init__()
        # A product with a one-hot table, unlike indexing, has a deterministic gradient.
        at_distance = nn.functional.one_hot(torch.from_numpy(layout.hops())).float()
        self.register_buffer("at_distance", at_distance, persistent=False)
        self.bias = nn.Parameter(torch.zeros(partitions, at_distance.shape[-1]))

    def forward(self) -> Tensor:
        """(K, V, V)."""
        return (self.bias @ self.at_distance.flatten(0, 1).T).unflatten(1, self.at_distance.shape[:2])


class MultiRangeAttention(nn.Module):
    """MRA: attention between joints, with a head and a gate per range: neighbours, body part, whole body."""

    mask: Tensor

    def __init__(self, layout: Layout, channels: int, hidden: int) -> None:
        super().__init__()
        hops, parts = layout.hops(), layout.parts()
        in_range = np.stack([hops <= 1, parts[:, None] == parts, hops >= 0])
        self.register_buffer("mask", torch.where(torch.from_numpy(in_range), 0, -math.inf), persistent=False)
        self.query_key = Pointwise(channels, hidden, stack=2 * len(in_range))
        self.gates = nn.Parameter(torch.zeros(len(in_range)))

    def forward(self, pooled: Tensor) -> Tensor:
        """Time-pooled features (B, V, C) to (B, V, V)."""
        query, key = self.query_key(pooled).unflatten(-1, (2, len(self.gates), -1)).unbind(dim=2)
        return ops.gated_attention(query, key, self.gates, 1 / math.sqrt(query.shape[-1]), self.mask)
