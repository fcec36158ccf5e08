"""A graph convolution's aggregation, with a V × V topology for each body, partition and channel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.ops.backends import backend_for, register
from harness.ops.byproducts import Byproducts, attach


class Relation(NamedTuple):
    """CTR-GCN's channel-wise term: alpha · (tanh(first[u] − second[v]) @ weight + bias)."""

    first: Tensor  # (B, V, K, hidden)
    second: Tensor  # (B, V, K, hidden)
    weight: Tensor  # (K, hidden, C)
    bias: Tensor  # (K, 1, C)
    alpha: Tensor  # a scalar


def aggregate(values: Tensor, bias: Tensor, shared: Tensor, relation: Relation | None = None) -> Tensor:
    """out[t, u, c] = Σ_k Σ_v (shared[k, group of c, u, v] + relation[k, c, u, v]) · (values[t, v, k, c] + bias[k, c]).

    `values` is (B, T, V, K, C) for K partitions, and `bias` is (K, C). `shared` is (B or 1, K, G, V, V): a matrix for
    each of G equal groups of consecutive channels. The result is (B, T, V, C).
    """
    bodies, _, joints, partitions, channels = values.shape
    if relation is None:
        nothing = shared.new_zeros(bodies, joints, partitions, 1)
        no_weight = shared.new_zeros(partitions, 1, channels)
        relation = Relation(nothing, nothing, no_weight, no_weight, shared.new_zeros(()))
    shared = shared.expand(bodies, -1, -1, -1, -1)
    if backend_for(values) == "plain":
        return _plain(values, bias, shared, relation)
    out, partial_moments = _Aggregate.apply(values, bias, shared, *relation)
    attach(out, Byproducts(partial_moments=partial_moments))
    return out


def _plain(values: Tensor, bias: Tensor, shared: Tensor, relation: Relation) -> Tensor:
    """The topology is the network's largest tensor, so one matrix product builds all of it from a narrow factor.

    Products are over the last two axes, because onnxruntime's einsum is many times slower.
    """
    first = relation.first.permute(0, 2, 3, 1)
    second = relation.second.permute(0, 2, 3, 1)
    differences = (first[..., None, :] - second[..., None]).tanh()  # (B, K, hidden, v, u)
    factor = torch.cat([differences, torch.ones_like(shared[:, :, :1]), shared.mT], dim=2).to(values.dtype)
    expansion = expansion_matrix(relation, groups=shared.shape[2]).to(values.dtype)
    topology = (expansion.mT @ factor.flatten(3)).unflatten(3, shared.shape[3:])  # (B, K, C, v, u)
    by_channel = (values + bias.to(values.dtype)).permute(0, 3, 4, 1, 2)
    return (by_channel @ topology).sum(dim=1).permute(0, 2, 3, 1).contiguous()


def expansion_matrix(relation: Relation, groups: int) -> Tensor:
    """(K, hidden + 1 + G, C): turns a pair of joints' tanh values, a 1, and its G shared values into its topology."""
    partitions, _, channels = relation.weight.shape
    one_group = torch.eye(groups, dtype=relation.weight.dtype, device=relation.weight.device)
    in_group = one_group[:, :, None].expand(-1, -1, channels // groups).flatten(1)
    rows = [relation.alpha * relation.weight, relation.alpha * relation.bias, in_group.expand(partitions, -1, -1)]
    return torch.cat(rows, dim=1)


_INPUTS = (
    "Tensor values, Tensor bias, Tensor shared, "
    "Tensor first, Tensor second, Tensor weight, Tensor relation_bias, Tensor alpha"
)
# `kept` is whatever a backend keeps for its own backward pass.
_forward = register("aggregation", f"aggregate({_INPUTS}) -> (Tensor out, Tensor? partial_moments, Tensor kept)")
_backward = register("aggregation", f"aggregate_backward(Tensor gradient, Tensor kept, {_INPUTS}) -> Tensor[]")


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        out, partial_moments, kept = _forward(*inputs)
        ctx.save_for_backward(kept, *inputs)
        ctx.set_materialize_grads(False)
        return out, partial_moments

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor, ...]:
        return tuple(_backward(gradient.contiguous(), *ctx.saved_tensors))
