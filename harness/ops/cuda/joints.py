"""Statistics over time, and scaling, for each joint of (B, T, V, C).

A program takes one joint of one body and a block of channels, and walks over the frames. The norms do the same.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops.cuda.runtime import block_size, blocks, floats, launch, load_floats, total

TILE = 2048  # elements that a program holds at a time


def joint_tiling(x: Tensor) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and the constants of a kernel that walks over x, which may be the first channels of a wider tensor."""
    bodies, _, joints, channels = x.shape
    width = channels if x.is_contiguous() else x.stride(2)
    block = block_size(channels, most=256)
    constants = {"JOINTS": joints, "WIDTH": width, "CHANNELS": channels, "BLOCK_T": TILE // block, "BLOCK_C": block}
    return (bodies * joints, blocks(channels, block)), constants


@triton.jit
def joint_start(frames: tl.tensor, JOINTS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """The offset of this program's joint in its body's first frame."""
    body = (tl.program_id(0) // JOINTS).to(tl.int64)
    joint = tl.program_id(0) % JOINTS
    return (body * frames * JOINTS + joint) * WIDTH


@triton.jit
def update_moments(
    mean: tl.tensor, squares: tl.tensor, value: tl.tensor, valid: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Welford's update with a tile's `count`-th values. Unlike a sum of squares, it survives a large mean."""
    change = tl.where(valid, value - mean, 0.0)
    mean += change * (1.0 / count)
    return mean, squares + change * (value - mean)


@triton.jit
def merge_moments(
    mean: tl.tensor, squares: tl.tensor, frames: tl.tensor, BLOCK_T: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each channel's mean and variance over all frames, from those of the tile's rows."""
    counts = ((frames - tl.arange(0, BLOCK_T) + BLOCK_T - 1) // BLOCK_T).to(tl.float32)[:, None]
    overall = tl.sum(counts * mean, axis=0) / frames
    distance = mean - overall[None, :]
    return overall, tl.sum(squares + counts * distance * distance, axis=0) / frames


def temporal_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    _, mean, variance = joint_moments(x).unbind(dim=2)
    return mean.contiguous(), variance.contiguous()


def joint_moments(x: Tensor, extra: Tensor | None = None) -> Tensor:
    """(B, V, 3, C): the count, the mean and the variance over time of x (1 + extra)."""
    bodies, frames, joints, channels = x.shape
    moments = floats(x, bodies, joints, 3, channels)
    grid, constants = joint_tiling(x)
    launch(_moments, grid, x, extra, moments, frames, **constants)
    return moments


@triton.jit
def store_moments(
    moments: tl.tensor,
    c: tl.tensor,
    valid: tl.tensor,
    count: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """One part of a tensor (B, parts, 3, C) of partial moments."""
    tl.store(moments + c, count.to(tl.float32), mask=valid)
    tl.store(moments + CHANNELS + c, mean, mask=valid)
    tl.store(moments + 2 * CHANNELS + c, variance, mask=valid)


@triton.jit
def joint_scale(extra: tl.tensor, joint: tl.tensor) -> tl.tensor:
    """1 + extra for a joint, counted through all bodies, or 1 if there is no extra."""
    scale = 1.0
    if extra is not None:
        scale = 1 + tl.load(extra + joint)
    return scale


@triton.jit(do_not_specialize=["frames"])
def _moments(
    x: tl.tensor,
    extra: tl.tensor,
    moments: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    scale = joint_scale(extra, tl.program_id(0))
    x += joint_start(frames, JOINTS, WIDTH)
    mean = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for step in tl.range(tl.cdiv(frames, BLOCK_T), num_stages=3):
        t = step * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        value = load_floats(x + t * JOINTS * WIDTH + c, valid)
        mean, squares = update_moments(mean, squares, value, valid, step + 1)
    overall, variance = merge_moments(mean, squares, frames, BLOCK_T)
    moments += tl.program_id(0) * 3 * CHANNELS
    store_moments(moments, c, c < CHANNELS, frames, scale * overall, scale * scale * variance, CHANNELS)


def temporal_std_backward(x: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
    """In torch, since the built-in networks take their deviations from a norm, whose backward pass covers them."""
    return (slope[:, None] * (x - mean[:, None])).to(x.dtype)


def scale_joints(x: Tensor, extra: Tensor) -> Tensor:
    out = torch.empty_like(x)
    grid, constants = joint_tiling(x)
    launch(_scale, grid, x, extra, out, None, None, x.shape[1], **constants)
    return out


def scale_joints_backward(gradient: Tensor, x: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
    d_x = torch.empty_like(x)
    grid, constants = joint_tiling(x)
    d_extra = floats(x, grid[1], *extra.shape)
    launch(_scale, grid, gradient, extra, d_x, x, d_extra, x.shape[1], **constants)
    return d_x, total(d_extra)


@triton.jit(do_not_specialize=["frames"])
def _scale(
    x: tl.tensor,
    extra: tl.tensor,
    out: tl.tensor,
    other: tl.tensor,
    products_out: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """out = x (1 + extra). With `other`, also each joint's sum of x · other."""
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    start = joint_start(frames, JOINTS, WIDTH)
    gain = joint_scale(extra, tl.program_id(0))
    products = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for first in tl.range(0, frames, BLOCK_T, num_stages=3):
        t = first + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        at = start + t * JOINTS * WIDTH + c
        value = load_floats(x + at, valid)
        if other is not None:
            products += value * load_floats(other + at, valid)
        tl.store(out + at, gain * value, mask=valid)
    if other is not None:
        tl.store(products_out + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.sum(products))
