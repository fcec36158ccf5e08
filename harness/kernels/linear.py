"""A 1×1 convolution by torch's own matrix product, into reused memory."""

from typing import Any

import torch
from torch import Tensor

from harness.kernels.memory import empty, empty_like


class Linear(torch.autograd.Function):
    """x (B, T, V, inputs) @ weight (outputs, inputs)ᵀ, in the precision of x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        x, weight = x if x.is_contiguous() else empty_like(x).copy_(x), weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        out = empty((*x.shape[:-1], len(weight)), x.dtype)
        torch.mm(x.flatten(0, 2), weight.T, out=out.flatten(0, 2))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        d_x, rows = empty_like(x), gradient.flatten(0, 2)
        torch.mm(rows, weight, out=d_x.flatten(0, 2))
        return d_x, _summed_products(rows, x.flatten(0, 2))


def _summed_products(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ @ right. The result is small and the sum long, so the threads share out the sum."""
    threads = max(2, torch.get_num_threads())  # torch takes a slow path for a batch of one
    even = len(left) - len(left) % threads
    shares = left[:even].view(threads, -1, left.shape[1]).mT @ right[:even].view(threads, -1, right.shape[1])
    total = shares.sum(dim=0, dtype=torch.float32)
    return total if even == len(left) else total + left[even:].T @ right[even:]
