"""A 1×1 convolution, which on channels-last features is a matrix product."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.ops.backends import backend_for, register


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x (..., inputs) @ weight (outputs, inputs)ᵀ + bias, in the precision of x."""
    backend = backend_for(x)
    # On a CPU the gain is in reusing memory and sharing out the weight's gradient, which only training features need.
    cpu_gains = backend == "numba" and x.ndim == 4 and torch.is_grad_enabled()
    if backend == "triton" or cpu_gains:
        return _Linear.apply(x, weight, bias)
    # A strided input would take a product for each frame.
    return F.linear(x.contiguous(), weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


_forward = register("linear", "linear(Tensor x, Tensor weight, Tensor? bias) -> (Tensor out, Tensor? cast_weight)")
_backward = register(
    "linear",
    "linear_backward(Tensor gradient, Tensor x, Tensor weight, bool has_bias)"
    " -> (Tensor d_x, Tensor d_weight, Tensor? d_bias)",
)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        out, cast_weight = _forward(x, weight, bias)
        ctx.save_for_backward(x, weight if cast_weight is None else cast_weight)
        ctx.has_bias = bias is not None
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(gradient.contiguous(), *ctx.saved_tensors, ctx.has_bias)
