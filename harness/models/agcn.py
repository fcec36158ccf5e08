"""One stream of 2s-AGCN (Shi et al., 2019). Its two streams are a study's `joint` and `bone`, fused."""

import torch
from torch import Tensor, nn

from harness.config import Model
from harness.models.backbone import GraphNetwork, Place
from harness.models.layers import Norm, Pointwise, Projection, Shortcut, gather_joints
from harness.models.temporal import WideTemporalUnit


class AdaptiveUnit(nn.Module):
    """Σ_k (A_k + B_k + C_k) x W_k: the body's graph, a freely learned one, and one from each clip's own features."""

    body: Tensor

    def __init__(self, place: Place) -> None:
        super().__init__()
        inputs, outputs = place.inputs, place.outputs
        self.register_buffer("body", torch.from_numpy(place.layout.partitions()).mT.contiguous(), persistent=False)
        self.learned = nn.Parameter(torch.zeros_like(self.body))
        self.theta_phi = Pointwise(inputs, outputs // 4, stack=2 * len(self.body))
        self.value = Pointwise(inputs, outputs, stack=len(self.body))
        self.norm = Norm(place.norm, outputs, gain=1e-6)
        self.skip = Shortcut() if inputs == outputs else Projection(inputs, outputs, 1, place.norm)

    def similarity(self, x: Tensor) -> Tensor:
        """C_k (K, B, V, V): a softmax over the source joints of the embeddings' mean product over time and channels."""
        embedded = self.theta_phi(x).unflatten(-1, (2, len(self.body), -1))
        theta, phi = embedded.permute(3, 4, 0, 2, 1, 5).flatten(4)
        root = theta.shape[-1] ** 0.5  # dividing before the product keeps its long sum within fp16's range
        return ((phi / root) @ (theta / root).mT).to(self.body.dtype).softmax(dim=-1)

    def forward(self, x: Tensor, refinement: Tensor | None) -> Tensor:
        adjacency = (self.body + self.learned)[:, None] + self.similarity(x)
        adjacency = adjacency if refinement is None else adjacency + refinement
        bias = self.value.bias.view(len(self.body), -1).sum(dim=0)  # W_k comes after the graph, and its bias with it
        return self.norm(gather_joints(adjacency, self.value.unbiased(x)), bias, add=self.skip(x), relu=True)


class Agcn(GraphNetwork):
    def units(self, place: Place, settings: Model) -> tuple[nn.Module, nn.Module]:
        return AdaptiveUnit(place), WideTemporalUnit(place.outputs, place.stride, place.norm, place.gain)
