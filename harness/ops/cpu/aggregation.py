"""The graph convolution's aggregation. The topology is built a few channels at a time, in cache,
used, and built again for the backward pass, so the network's largest tensor never exists."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.ops.aggregation import Relation, expansion_matrix
from harness.ops.cpu.columns import add_to
from harness.ops.cpu.memory import empty, empty_like
from harness.ops.cpu.operands import operand, pack, pack_rows, row_operand
from harness.ops.cpu.products import contract, matmul
from harness.ops.cpu.runtime import Array, helper, kernel, pad_rows, scratch, share_count, share_of_body, task
from harness.ops.cpu.simd import LANES, Vector, fma, if_above, load, load_whole, splat, store, touch

CHANNELS = 32  # at a time: a cache line of bfloat16
FRAMES_FORWARD = 4  # packed at a time, to stay within the first cache
FRAMES_BACKWARD = 32  # and within the second


def aggregate(values: Tensor, bias: Tensor, shared: Tensor, *terms: Tensor) -> tuple[Tensor, None, Tensor]:
    relation = Relation(*terms)
    expansion = pad_rows(expansion_matrix(relation, groups=shared.shape[2]))
    out = empty((*values.shape[:3], values.shape[4]), values.dtype)
    _forward(*_by_partition(relation, shared), expansion, values.contiguous(), bias.contiguous(), out, share_count())
    return out, None, expansion


def aggregate_backward(
    gradient: Tensor, expansion: Tensor, values: Tensor, bias: Tensor, shared: Tensor, *terms: Tensor
) -> list[Tensor]:
    relation = Relation(*terms)
    bodies, channels = len(values), values.shape[-1]
    first, second, shared = _by_partition(relation, shared)
    d_first = torch.zeros_like(first)
    d_second = torch.zeros_like(second)
    d_shared = torch.empty_like(shared)
    d_expansion = torch.empty(bodies, *expansion.shape[:2], channels)
    d_bias = torch.zeros(bodies, *bias.shape)
    d_values = empty_like(values)
    transposed = pad_rows(expansion[..., :channels].mT)
    inputs = (first, second, shared, expansion, values.contiguous(), bias.contiguous(), transposed)
    _backward(*inputs, gradient, d_first, d_second, d_shared, d_expansion, d_values, d_bias)

    d_weight, d_relation_bias, _ = d_expansion.sum(dim=0).split([first.shape[-1], 1, shared.shape[2]], dim=1)
    d_alpha = (d_weight * relation.weight).sum() + (d_relation_bias * relation.bias).sum()
    return [
        d_values,
        d_bias.sum(dim=0),
        d_shared.transpose(0, 1),
        d_first.permute(1, 2, 0, 3),
        d_second.permute(1, 2, 0, 3),
        relation.alpha * d_weight,
        relation.alpha * d_relation_bias,
        d_alpha,
    ]


def _by_partition(relation: Relation, shared: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`first` and `second` as (K, B, V, hidden), and `shared` as (K, B, G, V, V)."""
    first = relation.first.permute(2, 0, 1, 3).contiguous()
    second = relation.second.permute(2, 0, 1, 3).contiguous()
    return first, second, shared.transpose(0, 1).contiguous()


@helper
def _tanh(x: Vector) -> Vector:
    """Lambert's continued fraction for tanh(x / 2), doubled. It is within 3e-7, and 1 beyond |x| = 9."""
    x = if_above(x, splat(9), splat(9), if_above(splat(-9), x, splat(-9), x)) * splat(0.5)
    square = x * x
    above = fma(fma(fma(splat(36), square, splat(6930)), square, splat(270270)), square, splat(2027025)) * x
    below = fma(fma(fma(square + splat(630), square, splat(51975)), square, splat(945945)), square, splat(2027025))
    return splat(2) * above * below / fma(above, above, below * below)


@helper
def _factor(first: Array, second: Array, shared: Array, out: Array) -> None:
    """One partition's narrow factor. Row v · V + u is tanh(first[u] − second[v]), then 1, then shared[:, u, v]."""
    joints, hidden = first.shape
    for v in range(joints):
        for u in range(joints):
            for r in range(0, hidden, LANES):
                store(out, (v * joints + u, r), _tanh(load(first, (u, r)) - load(second, (v, r))))
            out[v * joints + u, hidden] = 1
            for group in range(len(shared)):
                out[v * joints + u, hidden + 1 + group] = shared[group, u, v]


@task
def _warm(array: Array) -> None:
    """Read an array in order. From memory that is three times as fast as the strides in which it is then used."""
    flat = array.reshape(-1)
    for at in range(0, len(flat), 64 // array.itemsize):
        touch(flat, (at,))


@kernel
def _forward(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array, out: Array, shares: int
) -> None:
    chunks = (values.shape[4] + CHANNELS - 1) // CHANNELS
    for share in prange(shares):
        for b in range(len(values)):
            start, stop = share_of_body(share, shares, b, len(values), chunks)
            if stop - start == chunks:
                _warm(values[b])
                _warm(out[b])
            if start < stop:
                own = slice(start * CHANNELS, stop * CHANNELS)
                _forward_body(
                    first[:, b], second[:, b], shared[:, b], expansion[:, :, own],
                    values[b, :, :, :, own], bias[:, own], out[b, :, :, own],
                )  # fmt: skip


@task
def _forward_body(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array, out: Array
) -> None:
    frames, joints, partitions, channels = values.shape
    width = expansion.shape[1]
    most = min(channels, CHANNELS)
    factor = scratch(partitions, joints**2, width)
    for k in range(partitions):
        _factor(first[k], second[k], shared[k], factor[k])
    factor_rows = pack_rows(factor[:, :, :width], row_operand(values, partitions, joints**2, width))
    expanding = operand(values, partitions, width, most)
    built = scratch(joints, joints, most)  # one partition's topology, by [v, u]

    # A sum runs over all partitions at once: each has `span` elements of the middle axis.
    span = operand(values, 1, joints, 1).shape[1]
    topology = scratch(joints, partitions * span, most).view(expanding.dtype)
    packed = scratch(FRAMES_FORWARD, partitions * span, most).view(expanding.dtype)
    for c in range(0, channels, CHANNELS):
        these = slice(c, c + CHANNELS)
        pack(expansion[:, :, these], expanding)
        for k in range(partitions):
            matmul(factor_rows[k : k + 1], expanding[k : k + 1], built.reshape(joints**2, -1), False)
            pack(built.transpose(1, 0, 2), topology[:, k * span :])
        for t in range(0, frames, FRAMES_FORWARD):
            now = slice(t, t + FRAMES_FORWARD)
            for k in range(partitions):
                pack(values[now, :, k, these], packed[:, k * span :], bias[k, these])
            contract(packed, topology, out[now, :, these], False)


@kernel
def _backward(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array,
    transposed: Array, gradient: Array,
    d_first: Array, d_second: Array, d_shared: Array, d_expansion: Array, d_values: Array, d_bias: Array,
) -> None:  # fmt: skip
    for index in prange(len(values) * len(first)):
        b, k = divmod(np.int64(index), len(first))
        if k == 0:  # one thread takes a body's partitions in turn
            _warm(values[b])
            _warm(d_values[b])
            _warm(gradient[b])
        factor = scratch(2, first.shape[2] ** 2, expansion.shape[1])  # and its gradient
        _factor(first[k, b], second[k, b], shared[k, b], factor[0])
        _backward_partition(
            factor, expansion[k : k + 1], transposed[k : k + 1], values[b, :, :, k], bias[k], gradient[b],
            d_expansion[b, k], d_values[b, :, :, k], d_bias[b, k],
        )  # fmt: skip
        _backward_factor(factor, d_first[k, b], d_second[k, b], d_shared[k, b])


@task
def _backward_partition(
    factor: Array, expansion: Array, transposed: Array, values: Array, bias: Array, gradient: Array,
    d_expansion: Array, d_values: Array, d_bias: Array,
) -> None:  # fmt: skip
    frames, joints, channels = values.shape
    width = expansion.shape[1]
    most = min(channels, CHANNELS)
    factor_rows = pack_rows(factor[:1, :, :width], row_operand(values, 1, joints**2, width))
    factor_columns = pack(factor[:1], operand(values, 1, joints**2, width)).transpose(0, 2, 1)
    built = scratch(joints, joints, most)  # the topology, by [v, u]
    d_built = scratch(joints, joints, most)
    d_pairs = d_built.reshape(1, joints**2, -1)

    expanding = operand(values, 1, width, most)
    narrowing = operand(values, 1, most, width)
    topology = operand(values, joints, joints, most)
    gradient_by_frame = operand(values, FRAMES_BACKWARD, joints, most)
    gradient_by_joint = operand(values, joints, FRAMES_BACKWARD, most)
    values_by_joint = operand(values, joints, FRAMES_BACKWARD, most)
    d_columns = operand(values, 1, joints**2, most)
    d_rows = row_operand(values, 1, joints**2, most)
    for c in range(0, channels, CHANNELS):
        these = slice(c, c + CHANNELS)
        count = min(CHANNELS, channels - c)
        matmul(factor_rows, pack(expansion[:, :, these], expanding), built.reshape(joints**2, -1), False)
        pack(built, topology)
        for t in range(0, frames, FRAMES_BACKWARD):
            now = slice(t, t + FRAMES_BACKWARD)
            d_out = gradient[now, :, these]
            contract(pack(d_out, gradient_by_frame), topology, d_values[now, :, these], False)
            inputs = pack(values[now, :, these].transpose(1, 0, 2), values_by_joint, bias[these])
            contract(inputs, pack(d_out.transpose(1, 0, 2), gradient_by_joint), d_built, t > 0)
        _bias_gradient(built, gradient[:, :, these], d_bias[these])
        matmul(factor_columns, pack(d_pairs, d_columns), d_expansion[:, these], False)
        matmul(pack_rows(d_pairs[:, :, :count], d_rows), pack(transposed[:, these], narrowing), factor[1], True)


@helper
def _bias_gradient(topology: Array, gradient: Array, out: Array) -> None:
    """The bias reaches each output through every edge into it."""
    for c in range(0, len(out), LANES):
        total = splat(0)
        for u in range(len(topology)):
            edges = splat(0)
            for v in range(len(topology)):
                edges = edges + load_whole(topology, (v, u, c))
            over_time = splat(0)
            for t in range(len(gradient)):
                over_time = over_time + load(gradient, (t, u, c))
            total = fma(edges, over_time, total)
        store(out, (c,), total)


@helper
def _backward_factor(factor: Array, d_first: Array, d_second: Array, d_shared: Array) -> None:
    joints, hidden = d_first.shape
    for v in range(joints):
        for u in range(joints):
            row = v * joints + u
            for r in range(0, hidden, LANES):
                tanh = load_whole(factor, (0, row, r))
                slope = load_whole(factor, (1, row, r)) * (splat(1) - tanh * tanh)
                add_to(d_first, (u, r), slope)
                add_to(d_second, (v, r), splat(0) - slope)
            for group in range(len(d_shared)):
                d_shared[group, u, v] = factor[1, row, hidden + 1 + group]
