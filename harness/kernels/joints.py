"""Statistics over time, and scaling, for each joint of (B, T, V, C)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.kernels.columns import blend, gradient_sums, moments
from harness.kernels.runtime import as_array


def _by_frame(x: Tensor) -> Tensor:
    return x.contiguous().flatten(2)


class TemporalMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape, ctx.dtype = x.shape, x.dtype
        return torch.from_numpy(moments(_by_frame(x))[0]).view(x[:, 0].shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient / ctx.shape[1]).to(ctx.dtype)[:, None].expand(ctx.shape)


class TemporalVariance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.mean, variance = moments(_by_frame(x))
        return torch.from_numpy(variance).view(x[:, 0].shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        [x] = ctx.saved_tensors
        gain = as_array(gradient.flatten(1)) * (2 / x.shape[1])
        return blend(_by_frame(x), gain, -gain * ctx.mean).view(x.shape)


class ScaleJoints(torch.autograd.Function):
    """x (1 + extra), for extra (B, V)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, extra: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.gain = np.repeat(1 + as_array(extra), x.shape[-1], axis=1)
        return blend(_by_frame(x), ctx.gain, 0).view(x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        [x] = ctx.saved_tensors
        gradient, sums = gradient_sums(_by_frame(gradient), _by_frame(x), 0)
        return blend(gradient, ctx.gain, 0).view(x.shape), torch.from_numpy(sums[1]).view(x[:, 0].shape).sum(dim=-1)
