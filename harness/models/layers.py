"""Layers that networks share.

Features are channels-last, (B, T, V, C) for B bodies, so a 1×1 convolution is a plain matrix product.
A layer computes in the precision of its input, and its parameters stay in float32.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

NormKind = Literal["batch", "group"]


def kaiming(*shape: int, fan_out: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * math.sqrt(2 / fan_out))


class Pointwise(nn.Module):
    """A 1×1 convolution, or `stack` of them that share an input and run as one matrix product."""

    def __init__(self, inputs: int, outputs: int, stack: int = 1) -> None:
        super().__init__()
        self.weight = kaiming(stack * outputs, inputs, fan_out=outputs)
        self.bias = nn.Parameter(torch.zeros(stack * outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Norm(nn.Module):
    """BatchNorm or GroupNorm, or `stack` of them side by side, with what usually follows."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, kind: NormKind, channels: int, stack: int = 1, gain: float = 1, jitter: float = 0):
        super().__init__()
        self.groups = stack * math.gcd(8, channels) if kind == "group" else None
        self.weight = nn.Parameter(gain + jitter * torch.randn(stack * channels))
        self.bias = nn.Parameter(torch.zeros(stack * channels))
        if kind == "batch":
            self.register_buffer("running_mean", torch.zeros(stack * channels))
            self.register_buffer("running_var", torch.ones(stack * channels))

    def forward(self, x: Tensor, scale: Tensor | None = None, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """ReLU(scale · norm(x) + add), where `scale` is (B,)."""
        y = x.permute(0, 3, 1, 2)
        if self.groups:
            y = F.group_norm(y, self.groups, self.weight.to(x.dtype), self.bias.to(x.dtype))
        else:
            if x.dtype == torch.float32 and x.is_cpu:
                y = y.contiguous()  # torch's channels-last sums lose two digits on a CPU
            y = F.batch_norm(y, self.running_mean, self.running_var, self.weight, self.bias, self.training)
        y = y.permute(0, 2, 3, 1)
        if scale is not None:
            y = y * scale.to(x.dtype).view(-1, 1, 1, 1)
        if add is not None:
            y = y + add
        return y.relu() if relu else y


class Projection(nn.Module):
    """A skip connection across a change of width or frame rate."""

    def __init__(self, inputs: int, outputs: int, stride: int, norm: NormKind) -> None:
        super().__init__()
        self.stride = stride
        self.project = Pointwise(inputs, outputs)
        self.norm = Norm(norm, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.project(x[:, :: self.stride]))


def temporal_mean(x: Tensor) -> Tensor:
    """(B, T, V, C) to (B, V, C), in at least float32."""
    return x.mean(dim=1, dtype=torch.promote_types(x.dtype, torch.float32))
