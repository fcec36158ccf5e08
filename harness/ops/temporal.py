"""The four branches of CTR-GCN's temporal unit, from their first norm to their joining."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.ops.backends import backend_for, register
from harness.ops.byproducts import Byproducts, attach
from harness.ops.constants import DILATIONS, TAPS
from harness.ops.joints import scale_joints
from harness.ops.norm import NORM_STATE_SCHEMA, NormState, plain_normalise


def temporal_branches(
    x: Tensor, bias: Tensor, norm: NormState, kernels: Tensor, stride: int, extra: Tensor | None = None
) -> Tensor:
    """(B, T, V, C) to (B, T / stride, V, C), with a branch on each quarter of the channels.

    With `extra` (B, V), each joint of x is first scaled by 1 + extra. The first three quarters then get the bias,
    the norm and a ReLU. Two of them are convolved over time with `kernels` (2, C / 4, C / 4, taps), and the third is
    max-pooled. The last quarter only takes the stride.
    """
    backend = backend_for(x)
    if extra is not None and backend != "triton":  # whose kernels scale x as they load it
        x = scale_joints(x, extra)
        extra = None
    if backend == "plain":
        return _plain(x, bias, norm, kernels, stride)
    out, partial_moments = _TemporalBranches.apply(x, extra, bias, norm.weight, norm.shift, kernels, stride, norm)
    attach(out, Byproducts(partial_moments=partial_moments))
    return out


def _plain(x: Tensor, bias: Tensor, norm: NormState, kernels: Tensor, stride: int) -> Tensor:
    opened, plain = x.split(len(bias), dim=-1)
    activated = plain_normalise(opened, norm, bias, scale=None, add=None, relu=True)
    *convolved, pooled = activated.permute(0, 3, 1, 2).chunk(3, dim=1)
    branches = []
    for y, kernel, dilation in zip(convolved, kernels.to(x.dtype), DILATIONS, strict=True):
        padding = dilation * (TAPS // 2)
        branches.append(F.conv2d(y, kernel[..., None], None, (stride, 1), (padding, 0), (dilation, 1)))
    branches.append(F.max_pool2d(pooled, (3, 1), (stride, 1), (1, 0)))
    return torch.cat([*(y.permute(0, 2, 3, 1) for y in branches), plain[:, ::stride]], dim=-1)


# `taps` is the kernels as a backend wants them for its backward pass.
_forward = register(
    "temporal",
    f"temporal_branches(Tensor x, Tensor? extra, Tensor bias, Tensor kernels, int stride, {NORM_STATE_SCHEMA})"
    " -> (Tensor out, Tensor? partial_moments, Tensor statistics, Tensor taps)",
)
_backward = register(
    "temporal",
    "temporal_branches_backward(Tensor gradient, Tensor x, Tensor? extra, Tensor statistics, Tensor taps,"
    " Tensor weight, Tensor shift, int stride, int groups, bool measured)"
    " -> (Tensor d_x, Tensor? d_extra, Tensor d_parameters, Tensor d_kernels)",
)


class _TemporalBranches(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        extra: Tensor | None,
        bias: Tensor,
        weight: Tensor,
        shift: Tensor,
        kernels: Tensor,
        stride: int,
        norm: NormState,
    ) -> tuple[Tensor, Tensor | None]:
        x = x.contiguous()
        if extra is not None:
            extra = extra.contiguous()
        out, partial_moments, statistics, taps = _forward(x, extra, bias, kernels, stride, *norm)
        ctx.save_for_backward(x, extra, statistics, taps, weight, shift)
        ctx.set_materialize_grads(False)
        ctx.mode = (stride, norm.groups, norm.measures)
        return out, partial_moments

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
        d_x, d_extra, d_parameters, d_kernels = _backward(gradient.contiguous(), *ctx.saved_tensors, *ctx.mode)
        return d_x, d_extra, *d_parameters, d_kernels, None, None
