"""The motion-aware modules of MA-STGCN, sections 3.3 and 3.4 of the paper.

The paper's F is (N, C, T, V). Here it is (B, T, V, C), with a row for each body.
"""

import torch
from torch import Tensor, nn

from harness.models.layers import scale_joints, temporal_variance

EPSILON = 1e-5


def motion_energy(features: Tensor) -> Tensor:
    """Eq. 2: e = sqrt(mean over t of (F − μ)² + ε), as (B, V, C) in at least float32."""
    return (temporal_variance(features) + EPSILON).sqrt()


class MotionAwareJointAttention(nn.Module):
    """MJA: emphasises the joints whose motion is salient."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Linear(channels, channels // 4)
        self.conv2 = nn.Linear(channels // 4, 1)
        self.gamma = nn.Parameter(torch.zeros(()))

    def weights(self, energy: Tensor) -> Tensor:
        """Eq. 3: w = Softmax_V(Conv2(ReLU(Conv1(e)))), from (B, V, C) to (B, V)."""
        return self.conv2(self.conv1(energy).relu()).squeeze(-1).softmax(dim=-1)

    def forward(self, features: Tensor, energy: Tensor) -> Tensor:
        """Eq. 4: F_MJA = F ⊙ (1 + γ w)."""
        return scale_joints(features, self.gamma * self.weights(energy))


class MotionCorrelatedGraphRefinement(nn.Module):
    """MCR: links the joints that move together."""

    def __init__(self) -> None:
        super().__init__()
        self.delta = nn.Parameter(torch.zeros(()))

    @staticmethod
    def similarity(energy: Tensor) -> Tensor:
        """Eq. 5 and 6: S = RowSoftmax(ẽᵀẽ / C), from (B, V, C) to (B, V, V). Rows are outputs."""
        return (energy @ energy.mT / energy.shape[-1]).softmax(dim=-1)

    def forward(self, energy: Tensor) -> Tensor:
        """δ S, which Eq. 7 adds to every partition: A′_k = A_k + δ S."""
        return self.delta * self.similarity(energy)


def refine_in_block(features: Tensor, refinement: Tensor) -> Tensor:
    """F + δ S F: MCR as section 3.2 places it, between the graph and the temporal convolution."""
    return features + refinement.to(features.dtype)[:, None] @ features
