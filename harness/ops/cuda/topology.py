"""Each channel's V × V matrix, from the narrow tanh factor and the shared matrices, and its gradients.

The result is (B, K, C, V, padded V), so that the aggregation finds one channel's matrix in one place. A program takes
a block of pairs of joints (u, v), as the columns of a matrix product.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops.aggregation import Relation
from harness.ops.cuda.runtime import SMALLEST_DOT, block_size, blocks, dot, floats, launch, load_floats, total

FORWARD = {"BLOCK_U": 4, "BLOCK_C": 64, "num_warps": 4}
BACKWARD = {"BLOCK_H": 16, "BLOCK_U": 8, "BLOCK_C": 32, "num_warps": 8}


def joint_block(joints: int) -> int:
    """How many joints make one side of a tile."""
    return block_size(joints, least=SMALLEST_DOT, most=32)


def _constants(shared: Tensor, relation: Relation) -> dict[str, int]:
    partitions, hidden, channels = relation.weight.shape
    joints = shared.shape[-1]
    return {
        "PARTITIONS": partitions,
        "GROUPS": shared.shape[2],
        "JOINTS": joints,
        "PADDED": blocks(joints, joint_block(joints)) * joint_block(joints),
        "HIDDEN": hidden,
        "CHANNELS": channels,
        "BLOCK_V": joint_block(joints),
        "BLOCK_H": block_size(hidden, least=SMALLEST_DOT, most=32),
    }


def _factors(relation: Relation) -> tuple[Tensor, Tensor, int]:
    """`first` and `second`, and the stride from joint to joint. Two halves of one projection need no copy."""
    first, second = relation.first, relation.second
    _, joints, _, hidden = first.shape
    stride = first.stride(1)
    if not first.stride() == second.stride() == (joints * stride, stride, hidden, 1):
        return first.contiguous(), second.contiguous(), first[0, 0].numel()
    return first, second, stride


@triton.jit
def _pairs(PADDED: tl.constexpr, BLOCK_U: tl.constexpr, BLOCK_V: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's block of pairs, as u and v of shape (1, pairs)."""
    pair = tl.arange(0, BLOCK_U * BLOCK_V)[None, :]
    u = (tl.program_id(1) // (PADDED // BLOCK_V)) * BLOCK_U + pair // BLOCK_V
    v = (tl.program_id(1) % (PADDED // BLOCK_V)) * BLOCK_V + pair % BLOCK_V
    return u, v


@triton.jit
def _differences(
    first: tl.tensor,
    second: tl.tensor,
    h: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    JOINTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    JOINT_STRIDE: tl.constexpr,
) -> tl.tensor:
    """tanh(first[u] − second[v]) for hidden channels h, as (h, pairs)."""
    left = load_floats(first + u * JOINT_STRIDE + h[:, None], (u < JOINTS) & (h[:, None] < HIDDEN))
    right = load_floats(second + v * JOINT_STRIDE + h[:, None], (v < JOINTS) & (h[:, None] < HIDDEN))
    return 2 * tl.sigmoid(2 * (left - right)) - 1


def build_topology(shared: Tensor, relation: Relation, dtype: torch.dtype) -> Tensor:
    constants = _constants(shared, relation) | FORWARD
    bodies, partitions, _, joints, _ = shared.shape
    channels, padded = constants["CHANNELS"], constants["PADDED"]
    topology = shared.new_empty(bodies, partitions, channels, joints, padded, dtype=dtype)
    first, second, stride = _factors(relation)
    pair_blocks = blocks(joints, constants["BLOCK_U"]) * padded // constants["BLOCK_V"]
    grid = (bodies * partitions, pair_blocks, blocks(channels, constants["BLOCK_C"]))
    parameters = (relation.weight.contiguous(), relation.bias.contiguous(), relation.alpha)
    launch(_build, grid, first, second, *parameters, shared.contiguous(), topology, JOINT_STRIDE=stride, **constants)
    return topology


@triton.jit
def _build(
    first: tl.tensor,
    second: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    alpha: tl.tensor,
    shared: tl.tensor,
    topology: tl.tensor,
    JOINT_STRIDE: tl.constexpr,
    PARTITIONS: tl.constexpr,
    GROUPS: tl.constexpr,
    JOINTS: tl.constexpr,
    PADDED: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_U: tl.constexpr,
    BLOCK_V: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    matrix = tl.program_id(0).to(tl.int64)  # of a body and a partition
    k = tl.program_id(0) % PARTITIONS
    start = (matrix // PARTITIONS) * JOINTS * JOINT_STRIDE + k * HIDDEN
    c = tl.program_id(2) * BLOCK_C + tl.arange(0, BLOCK_C)[:, None]
    u, v = _pairs(PADDED, BLOCK_U, BLOCK_V)
    dtype = topology.dtype.element_ty

    sums = tl.zeros((BLOCK_C, BLOCK_U * BLOCK_V), tl.float32)
    for lowest in range(0, HIDDEN, BLOCK_H):
        h = lowest + tl.arange(0, BLOCK_H)
        factor = _differences(first + start, second + start, h, u, v, JOINTS, HIDDEN, JOINT_STRIDE)
        weights = load_floats(weight + (k * HIDDEN + h) * CHANNELS + c, (h < HIDDEN) & (c < CHANNELS))
        sums = dot(weights.to(dtype), factor.to(dtype), sums)
    sums = tl.load(alpha) * (sums + load_floats(bias + k * CHANNELS + c, c < CHANNELS))

    shared += matrix * GROUPS * JOINTS * JOINTS + u * JOINTS + v
    if GROUPS == 1:
        sums += load_floats(shared, (u < JOINTS) & (v < JOINTS))
    else:
        group = c // (CHANNELS // GROUPS)
        sums += load_floats(shared + group * JOINTS * JOINTS, (u < JOINTS) & (v < JOINTS) & (c < CHANNELS))
    at = ((matrix * CHANNELS + c) * JOINTS + u) * PADDED + v
    tl.store(topology + at, sums, mask=(u < JOINTS) & (c < CHANNELS))


def topology_backward(d_topology: Tensor, shared: Tensor, relation: Relation) -> list[Tensor]:
    """The gradients of `shared` and of each part of the relation. The padding of `d_topology` must be zero."""
    constants = _constants(shared, relation) | BACKWARD
    bodies, partitions, groups, joints, _ = shared.shape
    _, hidden, channels = relation.weight.shape
    u_blocks = blocks(joints, constants["BLOCK_U"])
    v_blocks = constants["PADDED"] // constants["BLOCK_V"]
    grid = (bodies * partitions, u_blocks * v_blocks, blocks(hidden, constants["BLOCK_H"]))

    d_shared = floats(shared, *shared.shape)
    d_first = floats(shared, v_blocks, *relation.first.shape)
    d_second = floats(shared, u_blocks, *relation.first.shape)
    # Each program's share of the weight's gradient, then of the bias's, so that one kernel sums them all.
    sizes = [relation.weight.numel(), relation.bias.numel()]
    d_parameters = floats(shared, bodies * grid[1], sum(sizes))
    d_alpha = floats(shared, *grid)

    first, second, stride = _factors(relation)
    inputs = (d_topology, first, second, relation.weight.contiguous(), relation.bias.contiguous(), relation.alpha)
    outputs = (d_shared, d_first, d_second, d_parameters, d_alpha)
    group_block = block_size(groups, least=SMALLEST_DOT)
    launch(_build_backward, grid, *inputs, *outputs, JOINT_STRIDE=stride, BLOCK_G=group_block, **constants)
    d_weight, d_bias = total(d_parameters).split(sizes)
    d_weight = d_weight.view(partitions, hidden, channels)
    return [d_shared, total(d_first), total(d_second), d_weight, d_bias.view(partitions, 1, channels), d_alpha.sum()]


@triton.jit
def _build_backward(
    d_topology: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    alpha: tl.tensor,
    d_shared: tl.tensor,
    d_first: tl.tensor,
    d_second: tl.tensor,
    d_parameters: tl.tensor,
    d_alpha: tl.tensor,
    JOINT_STRIDE: tl.constexpr,
    PARTITIONS: tl.constexpr,
    GROUPS: tl.constexpr,
    JOINTS: tl.constexpr,
    PADDED: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_U: tl.constexpr,
    BLOCK_V: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_G: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    PAIRS: tl.constexpr = BLOCK_U * BLOCK_V
    matrix = tl.program_id(0).to(tl.int64)
    body = matrix // PARTITIONS
    k = tl.program_id(0) % PARTITIONS
    h = tl.program_id(2) * BLOCK_H + tl.arange(0, BLOCK_H)
    is_first = tl.program_id(2) == 0  # the program that also does what has no hidden channel
    u, v = _pairs(PADDED, BLOCK_U, BLOCK_V)
    group = tl.arange(0, BLOCK_G)[:, None]
    dtype = d_topology.dtype.element_ty
    gate = tl.load(alpha)

    start = body * JOINTS * JOINT_STRIDE + k * HIDDEN
    tanh = _differences(first + start, second + start, h, u, v, JOINTS, HIDDEN, JOINT_STRIDE)
    factor = tanh.to(dtype)
    d_parameters += (body * tl.num_programs(1) + tl.program_id(1)) * PARTITIONS * (HIDDEN + 1) * CHANNELS
    d_factor = tl.zeros((BLOCK_H, PAIRS), tl.float32)
    d_groups = tl.zeros((BLOCK_G, PAIRS), tl.float32)
    d_gate_by_weight = tl.zeros((BLOCK_H, BLOCK_C), tl.float32)
    d_gate_by_bias = tl.zeros((BLOCK_C,), tl.float32)
    for lowest in range(0, CHANNELS, BLOCK_C):
        c = lowest + tl.arange(0, BLOCK_C)
        at = ((matrix * CHANNELS + c[:, None]) * JOINTS + u) * PADDED + v
        gradient = tl.load(d_topology + at, mask=(u < JOINTS) & (c[:, None] < CHANNELS), other=0.0)
        weight_at = (k * HIDDEN + h[:, None]) * CHANNELS + c
        has_weight = (h[:, None] < HIDDEN) & (c < CHANNELS)
        weights = load_floats(weight + weight_at, has_weight)
        d_factor = dot(weights.to(dtype), gradient, d_factor)
        in_group = tl.where(c // (CHANNELS // GROUPS) == group, 1.0, 0.0)
        d_groups = dot(in_group.to(dtype), gradient, d_groups)

        d_weights = dot(factor, tl.trans(gradient), tl.zeros((BLOCK_H, BLOCK_C), tl.float32))
        tl.store(d_parameters + weight_at, gate * d_weights, mask=has_weight)
        d_gate_by_weight += weights * d_weights
        has_bias = c < tl.where(is_first, CHANNELS, 0)
        d_biases = tl.sum(gradient.to(tl.float32), axis=1)
        tl.store(d_parameters + (PARTITIONS * HIDDEN + k) * CHANNELS + c, gate * d_biases, mask=has_bias)
        d_gate_by_bias += load_floats(bias + k * CHANNELS + c, has_bias) * d_biases

    program = (matrix * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(2) + tl.program_id(2)
    tl.store(d_alpha + program, tl.sum(d_gate_by_weight) + tl.sum(d_gate_by_bias))
    shared_at = ((matrix * GROUPS + group) * JOINTS + u) * JOINTS + v
    if is_first:
        tl.store(d_shared + shared_at, d_groups, mask=(group < GROUPS) & (u < JOINTS) & (v < JOINTS))

    slope = tl.reshape(gate * d_factor * (1 - tanh * tanh), (BLOCK_H, BLOCK_U, BLOCK_V))
    u_block = tl.program_id(1) // (PADDED // BLOCK_V)
    v_block = tl.program_id(1) % (PADDED // BLOCK_V)
    bodies = tl.num_programs(0) // PARTITIONS
    rows = u_block * BLOCK_U + tl.arange(0, BLOCK_U)
    first_at = (((v_block * bodies + body) * JOINTS + rows) * PARTITIONS + k) * HIDDEN + h[:, None]
    tl.store(d_first + first_at, tl.sum(slope, axis=2), mask=(rows < JOINTS) & (h[:, None] < HIDDEN))
    columns = v_block * BLOCK_V + tl.arange(0, BLOCK_V)
    second_at = (((u_block * bodies + body) * JOINTS + columns) * PARTITIONS + k) * HIDDEN + h[:, None]
    tl.store(d_second + second_at, -tl.sum(slope, axis=1), mask=(columns < JOINTS) & (h[:, None] < HIDDEN))
