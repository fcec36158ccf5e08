"""The aggregation as a small matrix product for each channel, on the tensor cores.

Tiles are (channel, frame, joint) and (channel, u, v). The topology is built once and kept for the backward pass.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops.aggregation import Relation
from harness.ops.cuda.joints import store_moments
from harness.ops.cuda.runtime import blocks, dot, floats, launch, load_floats, total
from harness.ops.cuda.topology import build_topology, joint_block, topology_backward

FORWARD = {"BLOCK_C": 16, "BLOCK_T": 16, "num_warps": 8, "num_stages": 1}
BACKWARD = {"BLOCK_C": 16, "BLOCK_T": 16, "num_warps": 8, "num_stages": 1}


def _tiling(values: Tensor, settings: dict[str, int]) -> dict[str, int]:
    _, _, joints, partitions, channels = values.shape
    tiling = {"PARTITIONS": partitions, "JOINTS": joints, "CHANNELS": channels, "BLOCK_V": joint_block(joints)}
    tiling |= settings
    if values.dtype == torch.float32:  # a quarter of the channels, since each product needs two copies of its tiles
        tiling |= {"BLOCK_C": 4, "num_warps": 4}
    return tiling


@triton.jit
def _feature_tile(
    c: tl.tensor,
    t: tl.tensor,
    joint: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROW: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and the mask of a tile (channel, frame, joint) in one body's features, whose rows are ROW long."""
    offsets = (t[None, :, None] * JOINTS + joint[None, None, :]) * ROW + c[:, None, None]
    mask = (c[:, None, None] < CHANNELS) & (t[None, :, None] < frames) & (joint[None, None, :] < JOINTS)
    return offsets, mask


@triton.jit
def _topology_tile(
    c: tl.tensor, u: tl.tensor, v: tl.tensor, JOINTS: tl.constexpr, CHANNELS: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and the mask of a tile (channel, u, v) in one body's and partition's topology."""
    offsets = (c[:, None, None] * JOINTS + u[None, :, None]) * PADDED + v[None, None, :]
    return offsets, (c[:, None, None] < CHANNELS) & (u[None, :, None] < JOINTS)


@triton.jit
def _biased_values(values: tl.tensor, mask: tl.tensor, bias: tl.tensor) -> tl.tensor:
    """A tile of the values plus their bias, which is zero outside the mask."""
    loaded = tl.load(values, mask=mask, other=0.0)
    return tl.where(mask, loaded + bias.to(loaded.dtype)[:, None, None], 0.0).to(loaded.dtype)


@triton.jit
def _sum_by_channel(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(tile, axis=2), axis=1)


def aggregate(values: Tensor, bias: Tensor, shared: Tensor, *terms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    bodies, frames, joints, _, channels = values.shape
    topology = build_topology(shared, Relation(*terms), values.dtype)
    out = values.new_empty(bodies, frames, joints, channels)
    tiling = _tiling(values, FORWARD)
    tiles = blocks(frames, tiling["BLOCK_T"]) * blocks(joints, tiling["BLOCK_V"])
    grid = (blocks(channels, tiling["BLOCK_C"]), tiles, bodies)
    moments = floats(values, bodies, tiles, 3, channels)
    launch(_gather, grid, values.contiguous(), bias.contiguous(), topology, out, moments, frames, **tiling)
    return out, moments, topology


@triton.jit(do_not_specialize=["frames"])
def _gather(
    values: tl.tensor,
    bias: tl.tensor,
    topology: tl.tensor,
    out: tl.tensor,
    moments: tl.tensor,
    frames: tl.tensor,
    PARTITIONS: tl.constexpr,
    JOINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_V: tl.constexpr,
) -> None:
    """out[t, u] = Σ_k Σ_v values[t, v, k] · topology[k, u, v], and its moments for the norm that follows."""
    JOINT_BLOCKS: tl.constexpr = (JOINTS + BLOCK_V - 1) // BLOCK_V
    PADDED: tl.constexpr = JOINT_BLOCKS * BLOCK_V
    c = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    first_frame = (tl.program_id(1) // JOINT_BLOCKS) * BLOCK_T
    first_joint = (tl.program_id(1) % JOINT_BLOCKS) * BLOCK_V
    t = first_frame + tl.arange(0, BLOCK_T)
    u = first_joint + tl.arange(0, BLOCK_V)
    body = tl.program_id(2).to(tl.int64)
    values += body * frames * JOINTS * PARTITIONS * CHANNELS
    topology += body * PARTITIONS * CHANNELS * JOINTS * PADDED

    sums = tl.zeros((BLOCK_C, BLOCK_T, BLOCK_V), tl.float32)
    for step in range(PARTITIONS * JOINT_BLOCKS):
        k = step // JOINT_BLOCKS
        v = (step % JOINT_BLOCKS) * BLOCK_V + tl.arange(0, BLOCK_V)
        value_at, has_value = _feature_tile(c, t, v, frames, JOINTS, CHANNELS, PARTITIONS * CHANNELS)
        biases = load_floats(bias + k * CHANNELS + c, c < CHANNELS)
        tile = _biased_values(values + k * CHANNELS + value_at, has_value, biases)
        matrix_at, has_matrix = _topology_tile(c, u, v, JOINTS, CHANNELS, PADDED)
        matrices = tl.load(topology + k * CHANNELS * JOINTS * PADDED + matrix_at, mask=has_matrix, other=0.0)
        sums = dot(tile, tl.permute(matrices, (0, 2, 1)), sums)
    at, valid = _feature_tile(c, t, u, frames, JOINTS, CHANNELS, CHANNELS)
    rounded = sums.to(out.dtype.element_ty)
    tl.store(out + body * frames * JOINTS * CHANNELS + at, rounded, mask=valid)

    count = tl.minimum(BLOCK_T, frames - first_frame) * tl.minimum(BLOCK_V, JOINTS - first_joint)
    mean = _sum_by_channel(rounded.to(tl.float32)) / count
    distance = tl.where(valid, rounded.to(tl.float32) - mean[:, None, None], 0.0)
    moments += (body * tl.num_programs(1) + tl.program_id(1)) * 3 * CHANNELS
    store_moments(moments, c, c < CHANNELS, count, mean, _sum_by_channel(distance * distance) / count, CHANNELS)


def aggregate_backward(
    gradient: Tensor, topology: Tensor, values: Tensor, bias: Tensor, shared: Tensor, *terms: Tensor
) -> list[Tensor]:
    bodies, frames, joints, partitions, channels = values.shape
    joint_blocks = blocks(joints, joint_block(joints))

    tiling = _tiling(values, BACKWARD)
    # Each block of output joints gives its own share of the values' gradient. Most skeletons are one block.
    d_values = values.new_empty(joint_blocks, *values.shape)
    d_bias = floats(values, bodies * joint_blocks**2, partitions, channels)
    d_topology = torch.empty_like(topology)
    grid = (partitions * blocks(channels, tiling["BLOCK_C"]), joint_blocks**2, bodies)
    inputs = (gradient, values.contiguous(), bias.contiguous(), topology)
    launch(_gather_backward, grid, *inputs, d_values, d_bias, d_topology, frames, **tiling)
    return [total(d_values), total(d_bias), *topology_backward(d_topology, shared, Relation(*terms))]


@triton.jit(do_not_specialize=["frames"])
def _gather_backward(
    gradient: tl.tensor,
    values: tl.tensor,
    bias: tl.tensor,
    topology: tl.tensor,
    d_values: tl.tensor,
    d_bias: tl.tensor,
    d_topology: tl.tensor,
    frames: tl.tensor,
    PARTITIONS: tl.constexpr,
    JOINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_V: tl.constexpr,
) -> None:
    """Walk over the frames once for both gradients, and sum the first for the bias.

    d_values[t, v, k] = Σ_u gradient[t, u] · topology[k, u, v]
    d_topology[k, u, v] = Σ_t gradient[t, u] · values[t, v, k]
    """
    JOINT_BLOCKS: tl.constexpr = (JOINTS + BLOCK_V - 1) // BLOCK_V
    PADDED: tl.constexpr = JOINT_BLOCKS * BLOCK_V
    k = tl.program_id(0) % PARTITIONS
    c = (tl.program_id(0) // PARTITIONS) * BLOCK_C + tl.arange(0, BLOCK_C)
    u_block = tl.program_id(1) // JOINT_BLOCKS
    u = u_block * BLOCK_V + tl.arange(0, BLOCK_V)
    v = (tl.program_id(1) % JOINT_BLOCKS) * BLOCK_V + tl.arange(0, BLOCK_V)
    body = tl.program_id(2).to(tl.int64)
    gradient += body * frames * JOINTS * CHANNELS
    values += (body * frames * JOINTS * PARTITIONS + k) * CHANNELS
    d_values += ((u_block * tl.num_programs(2) + body) * frames * JOINTS * PARTITIONS + k) * CHANNELS
    biases = load_floats(bias + k * CHANNELS + c, c < CHANNELS)
    matrix_start = (body * PARTITIONS + k) * CHANNELS * JOINTS * PADDED
    matrix_at, has_matrix = _topology_tile(c, u, v, JOINTS, CHANNELS, PADDED)
    matrices = tl.load(topology + matrix_start + matrix_at, mask=has_matrix, other=0.0)

    d_matrices = tl.zeros((BLOCK_C, BLOCK_V, BLOCK_V), tl.float32)
    d_biases = tl.zeros((BLOCK_C,), tl.float32)
    for first in range(0, frames, BLOCK_T):
        t = first + tl.arange(0, BLOCK_T)
        gradient_at, has_gradient = _feature_tile(c, t, u, frames, JOINTS, CHANNELS, CHANNELS)
        value_at, has_value = _feature_tile(c, t, v, frames, JOINTS, CHANNELS, PARTITIONS * CHANNELS)
        d_outputs = tl.load(gradient + gradient_at, mask=has_gradient, other=0.0)
        d_inputs = dot(d_outputs, matrices, tl.zeros((BLOCK_C, BLOCK_T, BLOCK_V), tl.float32))
        tl.store(d_values + value_at, d_inputs, mask=has_value)
        d_biases += _sum_by_channel(tl.where(has_value, d_inputs, 0.0))
        inputs = _biased_values(values + value_at, has_value, biases)
        d_matrices = dot(tl.permute(d_outputs, (0, 2, 1)), inputs, d_matrices)

    tl.store(d_topology + matrix_start + matrix_at, d_matrices, mask=has_matrix)
    part = body * tl.num_programs(1) + tl.program_id(1)
    tl.store(d_bias + (part * PARTITIONS + k) * CHANNELS + c, d_biases, mask=c < CHANNELS)
