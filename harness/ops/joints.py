"""Statistics over time, and scaling, for each joint of (B, T, V, C)."""

from typing import Any

import torch
from torch import Tensor

from harness.ops.backends import backend_for, register
from harness.ops.byproducts import byproducts_of
from harness.ops.constants import EPSILON


def temporal_mean(x: Tensor) -> Tensor:
    """The mean over time, as (B, V, C) in at least float32."""
    if backend_for(x) == "plain":
        return x.mean(dim=1, dtype=torch.promote_types(x.dtype, torch.float32))
    mean = byproducts_of(x).mean
    return _TemporalMean.apply(x) if mean is None else mean


def temporal_std(x: Tensor) -> Tensor:
    """sqrt(population variance over time + ε), as (B, V, C) in at least float32."""
    if backend_for(x) == "plain":
        variance = (x - temporal_mean(x)[:, None]).square().mean(dim=1)
        return (variance + EPSILON).sqrt()
    std = byproducts_of(x).std
    return _TemporalStd.apply(x) if std is None else std


def scale_joints(x: Tensor, extra: Tensor) -> Tensor:
    """x (1 + extra), for extra (B, V). Half precision would round a small extra away in 1 + extra."""
    if backend_for(x) == "plain":
        return x.addcmul(x, extra.to(x.dtype)[:, None, :, None])
    return _ScaleJoints.apply(x, extra)


_moments = register("joints", "temporal_moments(Tensor x) -> (Tensor mean, Tensor variance)")
_std_backward = register("joints", "temporal_std_backward(Tensor x, Tensor mean, Tensor slope) -> Tensor")
_scale = register("joints", "scale_joints(Tensor x, Tensor extra) -> Tensor")
_scale_backward = register(
    "joints", "scale_joints_backward(Tensor gradient, Tensor x, Tensor extra) -> (Tensor d_x, Tensor d_extra)"
)


class _TemporalMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        ctx.dtype = x.dtype
        mean, _ = _moments(x.contiguous())
        return mean

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        frames = ctx.shape[1]
        return (gradient / frames).to(ctx.dtype)[:, None].expand(ctx.shape)


class _TemporalStd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        x = x.contiguous()
        mean, variance = _moments(x)
        std = (variance + EPSILON).sqrt()
        ctx.save_for_backward(x, mean, std)
        return std

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        """The gradient of x is slope · (x − mean)."""
        x, mean, std = ctx.saved_tensors
        frames = x.shape[1]
        return _std_backward(x, mean, gradient / (frames * std))


class _ScaleJoints(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, extra: Tensor) -> Tensor:
        inputs = x.contiguous(), extra.contiguous()
        ctx.save_for_backward(*inputs)
        return _scale(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return _scale_backward(gradient.contiguous(), *ctx.saved_tensors)
