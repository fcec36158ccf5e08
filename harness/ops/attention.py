"""Attention between joints, which MRA, MJA and MCR all are. Its tensors are small, so only a GPU needs a kernel."""

from typing import Any

import torch
from torch import Tensor

from harness.ops.backends import backend_for, register

MOST_JOINTS = 64  # a kernel holds one head's whole matrix in registers


def gated_attention(query: Tensor, key: Tensor, gates: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    """Σ_h gates[h] · Softmax_v(scale · query[u, h] · key[v, h] + mask[h, u, v]), as (B, U, V).

    `query` is (B, U, H, D) for H heads, `key` is (B, V, H, D), and `gates` is (H,). The mask is a constant.
    """
    if backend_for(key) == "triton" and max(query.shape[1], key.shape[1]) <= MOST_JOINTS:
        return _GatedAttention.apply(query, key, gates, mask, scale)
    logits = scale * (query.transpose(1, 2) @ key.permute(0, 2, 3, 1))
    if mask is not None:
        logits = logits + mask
    return (gates[:, None, None] * logits.softmax(dim=-1)).sum(dim=1)


_forward = register(
    "attention",
    "gated_attention(Tensor query, Tensor key, Tensor gates, Tensor? mask, float scale)"
    " -> (Tensor out, Tensor probabilities)",
)
_backward = register(
    "attention",
    "gated_attention_backward(Tensor gradient, Tensor query, Tensor key, Tensor gates, Tensor probabilities,"
    " float scale) -> (Tensor d_query, Tensor d_key, Tensor d_gates)",
)


class _GatedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, gates: Tensor, mask: Tensor | None, scale: float) -> Tensor:
        out, probabilities = _forward(query, key, gates, mask, scale)
        ctx.save_for_backward(query, key, gates, probabilities)
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *_backward(gradient.contiguous(), *ctx.saved_tensors, ctx.scale), None, None
