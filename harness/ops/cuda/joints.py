"""Statistics over time, and scaling, for each joint of (B, T, V, C).

A program takes one joint of one body and a block of channels, and walks over the frames. The norms do the same.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops.cuda.runtime import block_size, blocks, floats, launch, load_floats, total

TILE = 2048  # elements that a program holds at a time


def joint_tiling(x: Tensor, channels: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and the constants of a kernel that walks over the first `channels` channels of x."""
    bodies, _, joints, width = x.shape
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


def temporal_moments(x: Tensor, channels: int | None = None) -> tuple[Tensor, Tensor]:
    """The mean and the variance over time, of all channels or only of the first ones."""
    bodies, frames, joints, width = x.shape
    channels = channels or width
    mean = floats(x, bodies, joints, channels)
    variance = torch.empty_like(mean)
    grid, constants = joint_tiling(x, channels)
    launch(_moments, grid, x, mean, variance, frames, **constants)
    return mean, variance


@triton.jit(do_not_specialize=["frames"])
def _moments(
    x: tl.tensor,
    mean_out: tl.tensor,
    variance_out: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    x += joint_start(frames, JOINTS, WIDTH)
    mean = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for step in tl.range(tl.cdiv(frames, BLOCK_T), num_stages=3):
        t = step * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        value = load_floats(x + t * JOINTS * WIDTH + c, valid)
        mean, squares = update_moments(mean, squares, value, valid, step + 1)
    overall, variance = merge_moments(mean, squares, frames, BLOCK_T)
    tl.store(mean_out + tl.program_id(0) * CHANNELS + c, overall, mask=c < CHANNELS)
    tl.store(variance_out + tl.program_id(0) * CHANNELS + c, variance, mask=c < CHANNELS)


def temporal_std_backward(x: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
    """In torch, since the built-in networks take their deviations from a norm, whose backward pass covers them."""
    return (slope[:, None] * (x - mean[:, None])).to(x.dtype)


def scale_joints(x: Tensor, extra: Tensor) -> Tensor:
    out = torch.empty_like(x)
    grid, constants = joint_tiling(x, x.shape[-1])
    launch(_scale, grid, x, extra, out, None, None, x.shape[1], **constants)
    return out


def scale_joints_backward(gradient: Tensor, x: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
    d_x = torch.empty_like(x)
    grid, constants = joint_tiling(x, x.shape[-1])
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
    gain = 1 + tl.load(extra + tl.program_id(0))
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
