"""The motion-aware modules of MA-STGCN, sections 3.3 and 3.4 of the paper.

The paper's F is (N, C, T, V). Here it is (B, T, V, C), with a row for each body.
"""

import torch
from torch import Tensor, nn

from harness import ops


def motion_energy(features: Tensor) -> Tensor:
    """Eq. 2: e = sqrt(mean over t of (F − μ)² + ε), as (B, V, C) in at least float32."""
    return ops.temporal_std(features)


class MotionAwareJointAttention(nn.Module):
    """MJA: emphasises the joints whose motion is salient."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Linear(channels, channels // 4)
        self.conv2 = nn.Linear(channels // 4, 1)
        self.gamma = nn.Parameter(torch.zeros(()))

    def weights(self, energy: Tensor, gate: Tensor | None = None) -> Tensor:
        """Eq. 3: w = Softmax_V(Conv2(ReLU(Conv1(e)))), from (B, V, C) to (B, V), times the gate if there is one.

        That is attention with Conv2's weight as the only query. Its bias cancels in the softmax.
        """
        hidden = ops.linear(energy, self.conv1.weight, self.conv1.bias).relu()
        query = self.conv2.weight.expand(energy.shape[0], 1, 1, -1)
        return ops.gated_attention(query, hidden.unsqueeze(2), _as_gates(gate, energy), scale=1).squeeze(1)

    def forward(self, energy: Tensor) -> Tensor:
        """γ w, with which the block applies Eq. 4: F_MJA = F ⊙ (1 + γ w)."""
        return self.weights(energy, self.gamma)


class MotionCorrelatedGraphRefinement(nn.Module):
    """MCR: links the joints that move together."""

    def __init__(self) -> None:
        super().__init__()
        self.delta = nn.Parameter(torch.zeros(()))

    @staticmethod
    def similarity(energy: Tensor, gate: Tensor | None = None) -> Tensor:
        """Eq. 5 and 6: S = RowSoftmax(ẽᵀẽ / C), from (B, V, C) to (B, V, V), times the gate if there is one.

        Rows are outputs.
        """
        one_head = energy.unsqueeze(2)
        return ops.gated_attention(one_head, one_head, _as_gates(gate, energy), scale=1 / energy.shape[-1])

    def forward(self, energy: Tensor) -> Tensor:
        """δ S, which Eq. 7 adds to every partition: A′_k = A_k + δ S."""
        return self.similarity(energy, self.delta)


def refine_in_block(features: Tensor, refinement: Tensor) -> Tensor:
    """F + δ S F: MCR as section 3.2 places it, between the graph and the temporal convolution."""
    return features + refinement.to(features.dtype)[:, None] @ features


def _as_gates(gate: Tensor | None, energy: Tensor) -> Tensor:
    return energy.new_ones(1) if gate is None else gate.view(1)
