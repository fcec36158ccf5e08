"""The graph convolution's aggregation. The topology is built a vector of channels at a time, in cache,
used, and built again for the backward pass, so the network's largest tensor never exists."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional as F

from harness.kernels.columns import add_to
from harness.kernels.products import contract, matmul
from harness.kernels.runtime import Array, helper, kernel, scratch, task, warm
from harness.kernels.simd import LANES, Vector, fma, if_above, load, load_whole, splat, store

FRAMES_FORWARD, FRAMES_BACKWARD = 4, 32  # unpacked at a time, to stay within the first and second caches


class Aggregate(torch.autograd.Function):
    """`models.graph.aggregate`, whose docstring has the shapes."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        first, second, shared, expansion, values, bias = inputs
        expansion = F.pad(expansion, (0, -expansion.shape[-1] % LANES))
        operands = [tensor.contiguous() for tensor in (first, second, shared, expansion, values, bias)]
        ctx.save_for_backward(*operands)
        out = values.new_empty(*values.shape[:3], values.shape[4])
        _forward(*operands, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        first, second, shared, expansion, values, bias = operands = ctx.saved_tensors
        bodies, channels = len(values), values.shape[-1]
        transposed = F.pad(expansion.mT, (0, -expansion.shape[1] % LANES)).contiguous()
        d_first, d_second, d_shared = torch.zeros_like(first), torch.zeros_like(second), torch.empty_like(shared)
        d_expansion, d_bias = torch.empty(bodies, *expansion.shape[:2], channels), torch.zeros(bodies, *bias.shape)
        d_values = torch.empty_like(values)
        _backward(
            *operands, transposed, gradient.contiguous(), d_first, d_second, d_shared, d_expansion, d_values, d_bias
        )
        return d_first, d_second, d_shared, d_expansion.sum(dim=0), d_values, d_bias.sum(dim=0)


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
    """One partition's narrow factor. Row v · V + u is tanh(first[u] − second[v]), then 1, then shared[u, v]."""
    joints, hidden = first.shape
    for v in range(joints):
        for u in range(joints):
            for r in range(0, hidden, LANES):
                store(out, (v * joints + u, r), _tanh(load(first, (u, r)) - load(second, (v, r))))
            out[v * joints + u, hidden], out[v * joints + u, hidden + 1] = 1, shared[u, v]


@helper
def _unpack(source: Array, c: int, bias: Vector, out: Array) -> None:
    """One vector of channels of (T, V, C), plus a bias, as float32."""
    for t in range(source.shape[0]):
        for v in range(source.shape[1]):
            store(out, (t, v, 0), load(source, (t, v, c)) + bias)


@kernel
def _forward(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array, out: Array
) -> None:
    for b in prange(len(values)):
        _forward_body(first[:, b], second[:, b], shared[:, b], expansion, values[b], bias, out[b])


@task
def _forward_body(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array, out: Array
) -> None:
    frames, joints, partitions, channels = values.shape
    width = expansion.shape[1]
    factor, topology = scratch(partitions, joints**2, width), scratch(partitions, joints**2, LANES)
    by_output = topology.reshape(partitions * joints, joints, LANES).transpose(1, 0, 2)
    unpacked = scratch(FRAMES_FORWARD, partitions * joints, LANES)
    for k in range(partitions):
        _factor(first[k], second[k], shared[k], factor[k])
    warm(values.reshape(frames, joints, -1))
    warm(out)
    for c in range(0, channels, LANES):
        for k in range(partitions):
            matmul(factor[k : k + 1, :, :width], expansion[k : k + 1, :, c:], topology[k], False)
        for t in range(0, frames, FRAMES_FORWARD):
            for k in range(partitions):
                _unpack(values[t : t + FRAMES_FORWARD, :, k], c, load(bias, (k, c)), unpacked[:, k * joints :])
            contract(unpacked, by_output, out[t : t + FRAMES_FORWARD, :, c:], False)


@kernel
def _backward(
    first: Array, second: Array, shared: Array, expansion: Array, values: Array, bias: Array,
    transposed: Array, gradient: Array,
    d_first: Array, d_second: Array, d_shared: Array, d_expansion: Array, d_values: Array, d_bias: Array,
) -> None:  # fmt: skip
    for index in prange(len(values) * len(first)):
        b, k = divmod(np.int64(index), len(first))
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
    topology, d_topology = scratch(joints, joints, LANES), scratch(joints, joints, LANES)  # by [v, u]
    rows, d_rows = topology.reshape(joints**2, LANES), d_topology.reshape(1, joints**2, LANES)
    unpacked, d_out = scratch(min(frames, FRAMES_BACKWARD), joints, LANES), scratch(FRAMES_BACKWARD, joints, LANES)
    d_total = scratch(1, joints, LANES)
    warm(values)
    warm(gradient)
    warm(d_values)
    for c in range(0, channels, LANES):
        matmul(factor[:1, :, :width], expansion[:, :, c:], rows, False)
        d_total[:] = 0
        for t in range(0, frames, FRAMES_BACKWARD):
            count = min(FRAMES_BACKWARD, frames - t)
            _unpack(gradient[t : t + count], c, splat(0), d_out)
            _unpack(values[t : t + count], c, load(bias, (c,)), unpacked)
            contract(d_out, topology, d_values[t : t + count, :, c:], False)
            contract(unpacked[:count].transpose(1, 0, 2), d_out.transpose(1, 0, 2), d_topology, t > 0)
            for frame in range(count):
                for u in range(joints):
                    add_to(d_total, (0, u, 0), load_whole(d_out, (frame, u, 0)))
        total = splat(0)  # the bias reaches each output through every edge into it
        for v in range(joints):
            for u in range(joints):
                total = fma(load_whole(topology, (v, u, 0)), load_whole(d_total, (0, u, 0)), total)
        store(d_bias, (c,), total)
        matmul(factor[:1].transpose(0, 2, 1), d_rows, d_expansion[:, c : c + LANES], False)
        matmul(d_rows, transposed[:, c:], factor[1], True)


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
            d_shared[u, v] = factor[1, row, hidden + 1]
