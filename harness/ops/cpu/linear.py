"""A 1×1 convolution by torch's own matrix product, into reused memory."""

import torch
from torch import Tensor

from harness.ops.cpu.memory import empty, empty_like
from harness.ops.cpu.runtime import share_count


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    cast_weight = weight.to(x.dtype)
    out = empty((*x.shape[:-1], len(weight)), x.dtype)
    torch.mm(x.flatten(0, -2), cast_weight.T, out=out.flatten(0, -2))
    if bias is not None:
        out += bias
    return out, None if cast_weight is weight else cast_weight


def linear_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, has_bias: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    rows = gradient.flatten(0, -2)
    d_x = empty_like(x)
    torch.mm(rows, weight, out=d_x.flatten(0, -2))
    d_bias = rows.sum(dim=0, dtype=torch.float32) if has_bias else None
    return d_x, _summed_products(rows, x.flatten(0, -2)), d_bias


def _summed_products(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ @ right. The result is small and the sum long, so the threads share out the sum."""
    threads = share_count()
    even = len(left) - len(left) % threads
    shares = left[:even].view(threads, -1, left.shape[1]).mT @ right[:even].view(threads, -1, right.shape[1])
    total = shares.sum(dim=0, dtype=torch.float32)
    return total if even == len(left) else total + left[even:].T @ right[even:]
