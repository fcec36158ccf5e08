"""BatchNorm and GroupNorm, with the bias before them and the DropPath, skip connection and ReLU after."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.ops.backends import backend_for, register
from harness.ops.byproducts import Byproducts, attach, byproducts_of
from harness.ops.constants import EPSILON, MOMENTUM


class NormState(NamedTuple):
    """A norm's parameters, statistics and mode."""

    weight: Tensor
    shift: Tensor
    running_mean: Tensor | None
    running_variance: Tensor | None
    groups: int  # 0 for BatchNorm
    training: bool

    @property
    def measures(self) -> bool:
        """Whether the statistics come from the input, rather than from the running averages."""
        return self.groups > 0 or self.training


def normalise(
    x: Tensor,
    norm: NormState,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    add: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """ReLU(scale · norm(x + bias) + add), where `bias` is (C,) and `scale` is a constant (B,)."""
    if backend_for(x) == "plain":
        return plain_normalise(x, norm, bias, scale, add, relu)
    partial_moments = byproducts_of(x).partial_moments
    y, mean, std, *shortcuts = _Normalise.apply(
        x, bias, norm.weight, norm.shift, add, scale, partial_moments, relu, norm
    )
    if mean is not None:
        attach(y, Byproducts(mean, std, shortcuts=shortcuts))
    return y


def shortcut(x: Tensor) -> Tensor:
    """x, for a skip connection. If a norm made x, this use's gradient then needs no addition of its own."""
    if backend_for(x) != "plain" and (unused := byproducts_of(x).shortcuts):
        return unused.pop()
    return x


def plain_normalise(
    x: Tensor, norm: NormState, bias: Tensor | None, scale: Tensor | None, add: Tensor | None, relu: bool
) -> Tensor:
    if bias is not None:
        x = x + bias.to(x.dtype)
    y = x.permute(0, 3, 1, 2)
    if norm.groups:
        y = F.group_norm(y, norm.groups, norm.weight.to(x.dtype), norm.shift.to(x.dtype), EPSILON)
    else:
        if x.dtype == torch.float32 and x.is_cpu:
            y = y.contiguous()  # torch's channels-last sums lose two digits on a CPU
        running = (norm.running_mean, norm.running_variance)
        y = F.batch_norm(y, *running, norm.weight, norm.shift, norm.training, MOMENTUM, EPSILON)
    y = y.permute(0, 2, 3, 1)
    if scale is not None:
        y = y * scale.to(x.dtype).view(-1, 1, 1, 1)
    if add is not None:
        y = y + add
    return y.relu() if relu else y


NORM_STATE_SCHEMA = (
    "Tensor weight, Tensor shift, Tensor(a!)? running_mean, Tensor(b!)? running_variance, int groups, bool training"
)
# `statistics` is a backend's own. `mean` and `std` are those of y over time, from a backend that gets them for free.
_forward = register(
    "norm",
    "normalise(Tensor x, Tensor? bias, Tensor? scale, Tensor? add, Tensor? partial_moments, bool relu,"
    f" {NORM_STATE_SCHEMA})"
    " -> (Tensor y, Tensor statistics, Tensor? mean, Tensor? std)",
)
# `gradients` are those of y and of its shortcuts.
# `d_sum` is the gradient behind the ReLU, or None without one. `d_parameters` is (3, C): bias, weight and shift.
_backward = register(
    "norm",
    "normalise_backward(Tensor[] gradients, Tensor? d_mean, Tensor? d_std, Tensor x, Tensor? y, Tensor? mean,"
    " Tensor? std, Tensor statistics, Tensor weight, Tensor? scale, int groups, bool measured)"
    " -> (Tensor d_x, Tensor? d_sum, Tensor d_parameters)",
)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor | None,
        weight: Tensor,
        shift: Tensor,
        add: Tensor | None,
        scale: Tensor | None,
        partial_moments: Tensor | None,
        relu: bool,
        norm: NormState,
    ) -> tuple[Tensor | None, ...]:
        x = x.contiguous()
        if scale is not None:
            scale = scale.float().contiguous()
        if add is not None:
            add = add.to(x.dtype).expand_as(x).contiguous()
        y, statistics, mean, std = _forward(x, bias, scale, add, partial_moments, relu, *norm)
        ctx.save_for_backward(x, y if relu else None, mean, std, statistics, weight, scale)
        ctx.set_materialize_grads(False)
        ctx.mode = (norm.groups, norm.measures)
        if mean is None:
            return y, None, None
        # A block has two skip connections. A view, unlike these, would refer back to y and never be freed.
        return y, mean, std, y.detach(), y.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        d_y, d_mean, d_std, *d_shortcuts = (None if given is None else given.contiguous() for given in gradients)
        uses = [gradient for gradient in (d_y, *d_shortcuts) if gradient is not None]
        d_x, d_sum, d_parameters = _backward(uses, d_mean, d_std, *ctx.saved_tensors, *ctx.mode)
        d_bias, d_weight, d_shift = d_parameters
        d_add = d_y if d_sum is None else d_sum
        results = (d_x, d_bias, d_weight, d_shift, d_add, None, None, None, None)
        return tuple(result if needed else None for result, needed in zip(results, ctx.needs_input_grad, strict=True))
