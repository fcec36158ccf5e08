"""BatchNorm and GroupNorm in two passes over the features each way: one for the sums, and one that applies them.

A norm with a ReLU also measures its output over time, which MJA, MCR and the next block's topology would otherwise
read it again for. Its backward pass then takes in the gradients of those moments.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops.cuda.joints import joint_moments, joint_scale, joint_start, joint_tiling, merge_moments, update_moments
from harness.ops.cuda.runtime import floats, launch, load_floats, relu, total
from harness.ops.cuda.statistics import EPSILON, load_affine, pool_gradient_sums, pool_moments, set_offset
from harness.ops.norm import NormState


def normalise(
    x: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    add: Tensor | None,
    moments: Tensor | None,
    with_relu: bool,
    *state: object,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    norm = NormState._make(state)
    bodies, frames, joints, channels = x.shape
    if not norm.measures:
        moments = None
    elif moments is None:
        moments = joint_moments(x)
    statistics = pool_moments(moments, bias, norm)
    y = torch.empty_like(x)
    mean = floats(x, bodies, joints, channels) if with_relu else None
    std = floats(x, bodies, joints, channels) if with_relu else None
    grid, tiling = joint_tiling(x)
    inputs = (x, statistics, norm.weight, norm.shift, scale, add)
    launch(_apply, grid, *inputs, y, mean, std, frames, RELU=with_relu, GROUPED=norm.groups > 0, **tiling)
    return y, statistics, mean, std


@triton.jit(do_not_specialize=["frames"])
def _apply(
    x: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    scale: tl.tensor,
    add: tl.tensor,
    y: tl.tensor,
    mean_out: tl.tensor,
    std_out: tl.tensor,
    frames: tl.tensor,
    RELU: tl.constexpr,
    GROUPED: tl.constexpr,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    body = tl.program_id(0) // JOINTS
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    statistics += set_offset(body, GROUPED, 3 * CHANNELS)
    gain, offset = load_affine(statistics, weight, shift, c, c < CHANNELS, CHANNELS)
    if scale is not None:
        gain *= tl.load(scale + body)
        offset *= tl.load(scale + body)

    start = joint_start(frames, JOINTS, WIDTH)
    mean = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for step in tl.range(tl.cdiv(frames, BLOCK_T), num_stages=3):
        t = step * BLOCK_T + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        at = start + t * JOINTS * WIDTH + c
        value = gain * load_floats(x + at, valid) + offset
        if add is not None:
            value += load_floats(add + at, valid)
        if RELU:
            value = relu(value)
        rounded = value.to(y.dtype.element_ty)
        tl.store(y + at, rounded, mask=valid)
        if mean_out is not None:
            mean, squares = update_moments(mean, squares, rounded.to(tl.float32), valid, step + 1)

    if mean_out is not None:
        overall, variance = merge_moments(mean, squares, frames, BLOCK_T)
        tl.store(mean_out + tl.program_id(0) * CHANNELS + c, overall, mask=c < CHANNELS)
        tl.store(std_out + tl.program_id(0) * CHANNELS + c, tl.sqrt(variance + EPSILON), mask=c < CHANNELS)


def normalise_backward(
    gradients: list[Tensor],
    d_mean: Tensor | None,
    d_std: Tensor | None,
    x: Tensor,
    y: Tensor | None,
    mean: Tensor | None,
    std: Tensor | None,
    statistics: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    groups: int,
    measured: bool,
) -> tuple[Tensor, Tensor | None, Tensor]:
    bodies, frames, joints, channels = x.shape
    d_sum = None if y is None else torch.empty_like(x)
    sums = floats(x, bodies, joints, 2, channels)
    grid, tiling = joint_tiling(x)
    first, second, third = (*gradients, None, None, None)[:3]
    inputs = (x, first, second, third, d_mean, d_std, y, mean, std, statistics, scale)
    launch(_gradient_sums, grid, *inputs, d_sum, sums, frames, GROUPED=groups > 0, **tiling)

    behind_relu = gradients[0] if d_sum is None else d_sum
    d_x = torch.empty_like(x)
    d_parameters, _ = input_gradient(d_x, behind_relu, sums, x, None, statistics, weight, scale, groups, measured)
    return d_x, d_sum, d_parameters


@triton.jit(do_not_specialize=["frames"])
def _gradient_sums(
    x: tl.tensor,
    gradient: tl.tensor,
    second_gradient: tl.tensor,
    third_gradient: tl.tensor,
    d_mean: tl.tensor,
    d_std: tl.tensor,
    y: tl.tensor,
    mean: tl.tensor,
    std: tl.tensor,
    statistics: tl.tensor,
    scale: tl.tensor,
    d_sum: tl.tensor,
    sums: tl.tensor,
    frames: tl.tensor,
    GROUPED: tl.constexpr,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Gather y's gradient from all its uses, take it through the ReLU, and sum it for each joint."""
    body = tl.program_id(0) // JOINTS
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    centre = load_floats(statistics + set_offset(body, GROUPED, 3 * CHANNELS) + c, c < CHANNELS)

    # The moments add slope · y + offset to y's gradient.
    joint = tl.program_id(0) * CHANNELS + c
    offset = tl.zeros((BLOCK_C,), tl.float32)
    if d_mean is not None:
        offset += load_floats(d_mean + joint, c < CHANNELS) / frames
    if d_std is not None:
        slope = load_floats(d_std + joint, c < CHANNELS) / (frames * tl.load(std + joint, c < CHANNELS, other=1.0))
        offset -= slope * load_floats(mean + joint, c < CHANNELS)

    start = joint_start(frames, JOINTS, WIDTH)
    totals = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    products = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for first in tl.range(0, frames, BLOCK_T, num_stages=3):
        t = first + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        at = start + t * JOINTS * WIDTH + c
        centred = load_floats(x + at, valid) - centre
        g = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
        if gradient is not None:
            g += load_floats(gradient + at, valid)
        if second_gradient is not None:
            g += load_floats(second_gradient + at, valid)
        if third_gradient is not None:
            g += load_floats(third_gradient + at, valid)
        if y is not None:
            output = load_floats(y + at, valid)
            if d_std is not None:
                g += slope * output
            g = tl.where(output > 0, g + offset, 0.0)
            tl.store(d_sum + at, g, mask=valid)
        totals += g
        products += g * centred

    body_scale = 1.0
    if scale is not None:
        body_scale = tl.load(scale + body)
    sums += tl.program_id(0) * 2 * CHANNELS
    tl.store(sums + c, body_scale * tl.sum(totals, axis=0), mask=c < CHANNELS)
    tl.store(sums + CHANNELS + c, body_scale * tl.sum(products, axis=0), mask=c < CHANNELS)


def input_gradient(
    d_x: Tensor,
    gradient: Tensor,
    sums: Tensor,
    x: Tensor,
    extra: Tensor | None,
    statistics: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    groups: int,
    measured: bool,
) -> tuple[Tensor, Tensor | None]:
    """Fill d_x, which may be `gradient` itself, for a norm of x (1 + extra). Channels past the norm's pass through.

    Returns the gradients of the norm's parameters and of `extra`.
    """
    bodies, frames, joints, _ = x.shape
    corrections, d_parameters = pool_gradient_sums(sums, frames * joints, statistics, weight, groups, measured)
    grid, tiling = joint_tiling(x)
    d_extra = None if extra is None else floats(x, grid[1], bodies, joints)
    inputs = (x, extra, gradient, statistics, corrections, weight, scale)
    launch(_input_gradient, grid, *inputs, d_x, d_extra, frames, GROUPED=groups > 0, NORMED=len(weight), **tiling)
    return d_parameters, None if d_extra is None else total(d_extra)


@triton.jit(do_not_specialize=["frames"])
def _input_gradient(
    x: tl.tensor,
    extra: tl.tensor,
    gradient: tl.tensor,
    statistics: tl.tensor,
    corrections: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    d_x: tl.tensor,
    d_extra: tl.tensor,
    frames: tl.tensor,
    GROUPED: tl.constexpr,
    NORMED: tl.constexpr,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    body = tl.program_id(0) // JOINTS
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    statistics += set_offset(body, GROUPED, 3 * NORMED)
    corrections += set_offset(body, GROUPED, 2 * NORMED)
    centre = load_floats(statistics + c, c < NORMED)
    gain = load_floats(weight + c, c < NORMED) * load_floats(statistics + NORMED + c, c < NORMED)
    if scale is not None:
        gain *= tl.load(scale + body)
    gain = tl.where(c < NORMED, gain, 1.0)
    offset = load_floats(corrections + c, c < NORMED)
    slope = load_floats(corrections + NORMED + c, c < NORMED)
    emphasis = joint_scale(extra, tl.program_id(0))

    start = joint_start(frames, JOINTS, WIDTH)
    products = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
    for first in tl.range(0, frames, BLOCK_T, num_stages=3):
        t = first + tl.arange(0, BLOCK_T)[:, None]
        valid = (t < frames) & (c < CHANNELS)
        at = start + t * JOINTS * WIDTH + c
        value = load_floats(x + at, valid)
        d_scaled = gain * load_floats(gradient + at, valid) + slope * (emphasis * value - centre) + offset
        tl.store(d_x + at, emphasis * d_scaled, mask=valid)
        if extra is not None:
            products += d_scaled * value
    if extra is not None:
        tl.store(d_extra + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.sum(products))
