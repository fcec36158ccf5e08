"""Layers that networks share.

Features are channels-last, (B, T, V, C) for B bodies, so a 1×1 convolution is a plain matrix product.
A layer computes in the precision of its input, and its parameters stay in float32.
The heavy steps are in `harness.ops`.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness import ops
from harness.config import Model

NormKind = Literal["batch", "group"]


def norm_kind(settings: Model) -> NormKind:
    return "group" if settings.norm == "group" else "batch"


def feature_dtype(clips: Tensor) -> torch.dtype:
    """The one that the caller's autocast asks for."""
    device = clips.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else clips.dtype


def kaiming(*shape: int, fan_out: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * math.sqrt(2 / fan_out))


class DropPath(nn.Module):
    """Section 3.5: the chance of dropping a block's residual branch rises linearly from 0 to `most`."""

    chances: Tensor

    def __init__(self, most: float, blocks: int) -> None:
        super().__init__()
        self.most = most
        chances = torch.tensor([most * index / (blocks - 1) for index in range(1, blocks)])
        self.register_buffer("chances", chances[:, None], persistent=False)

    def forward(self, clip_of_body: Tensor, clips: int) -> list[Tensor | None]:
        """For each block, 0 or 1 / (1 − p) for each body, or None if it drops none. A clip's bodies go together."""
        if not (self.training and self.most):
            return [None] * (1 + len(self.chances))
        kept = torch.rand(len(self.chances), clips, device=clip_of_body.device) >= self.chances
        scales = (kept / (1 - self.chances)).index_select(1, clip_of_body)
        return [None, *scales.unbind()]


class Pointwise(nn.Module):
    """A 1×1 convolution, or `stack` of them that share an input and run as one matrix product."""

    def __init__(self, inputs: int, outputs: int, stack: int = 1) -> None:
        super().__init__()
        self.weight = kaiming(stack * outputs, inputs, fan_out=outputs)
        self.bias = nn.Parameter(torch.zeros(stack * outputs))

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)

    def unbiased(self, x: Tensor) -> Tensor:
        """For a next step that adds the bias itself, which saves a pass over the features each way."""
        return ops.linear(x, self.weight)


class Convolution(nn.Module):
    """Over the two middle axes, which keep their size but for the stride. It has no bias, since a norm follows."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.stride, self.padding = stride, (kernel[0] // 2, kernel[1] // 2)
        self.weight = kaiming(outputs, inputs, *kernel, fan_out=outputs * math.prod(kernel))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), self.weight.to(x.dtype), None, self.stride, self.padding).permute(
            0, 2, 3, 1
        )


class InputNorm(nn.BatchNorm1d):
    """Clips and frames, on the first two axes, are its samples. Everything after them is a feature of its own."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(-1, self.num_features)).view(x.shape)


class Norm(nn.Module):
    """BatchNorm or GroupNorm, or `stack` of them side by side, with what comes before and after."""

    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(self, kind: NormKind, channels: int, stack: int = 1, gain: float = 1, jitter: float = 0) -> None:
        super().__init__()
        self.groups = stack * math.gcd(8, channels) if kind == "group" else 0
        self.weight = nn.Parameter(gain + jitter * torch.randn(stack * channels))
        self.bias = nn.Parameter(torch.zeros(stack * channels))
        self.register_buffer("running_mean", None if self.groups else torch.zeros(stack * channels))
        self.register_buffer("running_var", None if self.groups else torch.ones(stack * channels))

    @property
    def state(self) -> ops.NormState:
        return ops.NormState(self.weight, self.bias, self.running_mean, self.running_var, self.groups, self.training)

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        scale: Tensor | None = None,
        add: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        """ReLU(scale · norm(x + bias) + add), where `bias` is (C,) and `scale` is (B,)."""
        return ops.normalise(x, self.state, bias, scale, add, relu)


class Shortcut(nn.Module):
    """A skip connection that changes nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.shortcut(x)


class Projection(nn.Module):
    """A skip connection across a change of width or frame rate."""

    def __init__(self, inputs: int, outputs: int, stride: int, norm: NormKind) -> None:
        super().__init__()
        self.stride = stride
        self.project = Pointwise(inputs, outputs)
        self.norm = Norm(norm, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.project.unbiased(ops.shortcut(x)[:, :: self.stride]), self.project.bias)


def gather_joints(adjacency: Tensor, values: Tensor) -> Tensor:
    """Σ_k A_k values_k, for an adjacency (K, B or 1, V, V) whose rows are outputs and values (B, T, V, K · C)."""
    stacked = values.unflatten(-1, (adjacency.shape[0], -1)).flatten(2, 3)
    return adjacency.permute(1, 2, 3, 0).flatten(2)[:, None].to(values.dtype) @ stacked
