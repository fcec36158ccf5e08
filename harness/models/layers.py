"""Layers that networks share.

Features are channels-last, (B, T, V, C) for B bodies, so a 1×1 convolution is a plain matrix product.
A layer computes in the precision of its input, and its parameters stay in float32. Where a step
begins with `kernels.handle`, the lines of torch after it say what the CPU kernel computes.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness import kernels
from harness.config import Model
from harness.kernels.joints import ScaleJoints, TemporalMean, TemporalVariance
from harness.kernels.linear import Linear
from harness.kernels.norm import Mode, Normalise

NormKind = Literal["batch", "group"]


def norm_kind(settings: Model) -> NormKind:
    return "group" if settings.norm == "group" else "batch"


def feature_dtype(clips: Tensor) -> torch.dtype:
    """The one that the caller's autocast asks for."""
    device = clips.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else clips.dtype


def drop_path(chance: float, clips: int, device: torch.device) -> Tensor | None:
    """Section 3.5: 0 or 1 / (1 − p) for each clip, to scale a residual branch with."""
    return (torch.rand(clips, device=device) >= chance) / (1 - chance) if chance else None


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

    def unbiased(self, x: Tensor) -> Tensor:
        """For a next step that adds the bias itself, which saves a pass over the features each way."""
        if kernels.handle(x):
            return Linear.apply(x, self.weight)
        return F.linear(x, self.weight.to(x.dtype))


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

    EPSILON, MOMENTUM = 1e-5, 0.1
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(self, kind: NormKind, channels: int, stack: int = 1, gain: float = 1, jitter: float = 0) -> None:
        super().__init__()
        self.groups = stack * math.gcd(8, channels) if kind == "group" else None
        self.weight = nn.Parameter(gain + jitter * torch.randn(stack * channels))
        self.bias = nn.Parameter(torch.zeros(stack * channels))
        self.register_buffer("running_mean", None if self.groups else torch.zeros(stack * channels))
        self.register_buffer("running_var", None if self.groups else torch.ones(stack * channels))

    @property
    def mode(self) -> Mode:
        return Mode(self.groups, self.running_mean, self.running_var, self.training, self.EPSILON, self.MOMENTUM)

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        scale: Tensor | None = None,
        add: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        """ReLU(scale · norm(x + bias) + add), where `bias` is (C,) and `scale` is (B,)."""
        if kernels.handle(x):
            bias = torch.zeros_like(self.bias) if bias is None else bias
            return Normalise.apply(x, bias, self.weight, self.bias, add, scale, relu, self.mode)
        y = (x if bias is None else x + bias.to(x.dtype)).permute(0, 3, 1, 2)
        if self.groups:
            y = F.group_norm(y, self.groups, self.weight.to(x.dtype), self.bias.to(x.dtype), self.EPSILON)
        else:
            if x.dtype == torch.float32 and x.is_cpu:
                y = y.contiguous()  # torch's channels-last sums lose two digits on a CPU
            running = (self.running_mean, self.running_var)
            y = F.batch_norm(y, *running, self.weight, self.bias, self.training, self.MOMENTUM, self.EPSILON)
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
        return self.norm(self.project.unbiased(x[:, :: self.stride]), self.project.bias)


def gather_joints(adjacency: Tensor, values: Tensor) -> Tensor:
    """Σ_k A_k values_k, for an adjacency (K, B or 1, V, V) whose rows are outputs and values (B, T, V, K · C)."""
    stacked = values.unflatten(-1, (adjacency.shape[0], -1)).flatten(2, 3)
    return adjacency.permute(1, 2, 3, 0).flatten(2)[:, None].to(values.dtype) @ stacked


def temporal_mean(x: Tensor) -> Tensor:
    """(B, T, V, C) to (B, V, C), in at least float32."""
    if kernels.handle(x):
        return TemporalMean.apply(x)
    return x.mean(dim=1, dtype=torch.promote_types(x.dtype, torch.float32))


def temporal_variance(x: Tensor) -> Tensor:
    """The population variance, likewise."""
    if kernels.handle(x):
        return TemporalVariance.apply(x)
    return (x - temporal_mean(x)[:, None]).square().mean(dim=1)


def scale_joints(x: Tensor, extra: Tensor) -> Tensor:
    """x (1 + extra), for extra (B, V). Half precision would round a small extra away in 1 + extra."""
    if kernels.handle(x):
        return ScaleJoints.apply(x, extra)
    return x.addcmul(x, extra.to(x.dtype)[:, None, :, None])
