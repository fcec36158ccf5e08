"""The temporal unit's four branches. A program takes one branch, and a block of a body's T · V rows.

The activations after the norm and the ReLU are never stored: each kernel makes them again as it loads x.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.ops import constants
from harness.ops.cuda.joints import joint_moments, joint_scale, store_moments
from harness.ops.cuda.norm import input_gradient
from harness.ops.cuda.runtime import SMALLEST_DOT, block_size, blocks, dot, floats, launch, load_floats, relu
from harness.ops.cuda.statistics import load_affine, pool_moments, set_offset
from harness.ops.norm import NormState

TAPS = tl.constexpr(constants.TAPS)
POOL_BRANCH = tl.constexpr(constants.POOL_BRANCH)
PLAIN_BRANCH = tl.constexpr(constants.PLAIN_BRANCH)
FIRST_DILATION, SECOND_DILATION = (tl.constexpr(dilation) for dilation in constants.DILATIONS)
TILE = 2048  # elements that a program holds at a time
SPLITS = 2  # programs that share a body's rows in the kernels' gradient


def _tiling(x: Tensor, stride: int, groups: int) -> dict[str, int]:
    quarter = x.shape[3] // 4
    block = block_size(quarter, least=SMALLEST_DOT, most=128 // x.element_size())
    return {
        "JOINTS": x.shape[2],
        "QUARTER": quarter,
        "STRIDE": stride,
        "GROUPED": groups > 0,
        "BLOCK_R": TILE // block,
        "BLOCK_C": block,
    }


def _grid(features: Tensor, tiling: dict[str, int]) -> tuple[int, int, int]:
    """Branches and their blocks of channels come first, so that programs which read the same rows run together."""
    bodies, frames, joints, _ = features.shape
    return 4 * blocks(tiling["QUARTER"], tiling["BLOCK_C"]), blocks(frames * joints, tiling["BLOCK_R"]), bodies


@triton.jit
def _tap_offset(branch: tl.tensor, tap: tl.tensor) -> tl.tensor:
    """How many frames after an output's own frame a tap reads."""
    return (tap - TAPS // 2) * tl.where(branch == 0, FIRST_DILATION, SECOND_DILATION)


@triton.jit
def _activations(
    column: tl.tensor,
    t: tl.tensor,
    frames: tl.tensor,
    valid: tl.tensor,
    gain: tl.tensor,
    offset: tl.tensor,
    FRAME: tl.constexpr,
) -> tl.tensor:
    """x after the norm and the ReLU, `t` frames on from `column`. It is zero outside the clip."""
    inside = valid & (t >= 0) & (t < frames)
    return tl.where(inside, relu(gain * load_floats(column + t * FRAME, inside) + offset), 0.0)


@triton.jit
def _output_gradient(
    column: tl.tensor, t: tl.tensor, frames: tl.tensor, valid: tl.tensor, FRAME: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tensor:
    """The gradient of the output that is centred on input frame `t`, or zero if there is none."""
    exists = valid & (t >= 0) & (t < frames) & (t % STRIDE == 0)
    return tl.load(column + (t // STRIDE) * FRAME, mask=exists, other=0.0)


def temporal_branches(
    x: Tensor, extra: Tensor | None, bias: Tensor, kernels: Tensor, stride: int, *state: object
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    norm = NormState._make(state)
    bodies, frames, joints, channels = x.shape
    statistics = pool_moments(joint_moments(x[..., : len(bias)], extra) if norm.measures else None, bias, norm)
    by_tap = kernels.permute(0, 3, 1, 2)  # (branch, tap, output, input)
    taps = x.new_empty(by_tap.shape).copy_(by_tap)
    out = x.new_empty(bodies, blocks(frames, stride), joints, channels)
    tiling = _tiling(x, stride, norm.groups)
    grid = _grid(out, tiling)
    moments = floats(x, bodies, grid[1], 3, channels)
    launch(_branches, grid, x, extra, statistics, norm.weight, norm.shift, taps, out, moments, frames, **tiling)
    return out, moments, statistics, taps


@triton.jit(do_not_specialize=["frames"])
def _branches(
    x: tl.tensor,
    extra: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    moments: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    QUARTER: tl.constexpr,
    STRIDE: tl.constexpr,
    GROUPED: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = 4 * QUARTER
    NORMED: tl.constexpr = 3 * QUARTER
    FRAME: tl.constexpr = JOINTS * WIDTH
    branch = tl.program_id(0) % 4
    c = (tl.program_id(0) // 4) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    row = tl.program_id(1) * BLOCK_R + tl.arange(0, BLOCK_R)[:, None]
    body = tl.program_id(2).to(tl.int64)
    rows = tl.cdiv(frames, STRIDE) * JOINTS
    valid = (row < rows) & (c < QUARTER)
    t = (row // JOINTS) * STRIDE
    joints = x + body * frames * FRAME + (row % JOINTS) * WIDTH + branch * QUARTER
    statistics += set_offset(body, GROUPED, 3 * NORMED)
    scale = joint_scale(extra, body * JOINTS + row % JOINTS)

    result = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    if branch == PLAIN_BRANCH:
        result = scale * load_floats(joints + c + t * FRAME, valid)
    elif branch == POOL_BRANCH:
        gain, offset = load_affine(statistics, weight, shift, branch * QUARTER + c, c < QUARTER, NORMED)
        for step in tl.static_range(-1, 2):
            value = _activations(joints + c, t + step, frames, valid, scale * gain, offset, FRAME)
            result = tl.maximum(result, value, propagate_nan=tl.PropagateNan.ALL)
    else:
        for first in range(0, QUARTER, BLOCK_C):
            i = first + tl.arange(0, BLOCK_C)
            gains, offsets = load_affine(statistics, weight, shift, branch * QUARTER + i, i < QUARTER, NORMED)
            readable = (row < rows) & (i < QUARTER)
            for tap in tl.static_range(TAPS):
                at = t + _tap_offset(branch, tap)
                inputs = _activations(joints + i, at, frames, readable, scale * gains, offsets, FRAME)
                kernel = taps + ((branch * TAPS + tap) * QUARTER + c) * QUARTER + i[:, None]
                weights = tl.load(kernel, mask=(c < QUARTER) & (i[:, None] < QUARTER), other=0.0)
                result = dot(inputs.to(weights.dtype), weights, result)
    rounded = result.to(out.dtype.element_ty)
    tl.store(out + (body * rows + row) * WIDTH + branch * QUARTER + c, rounded, mask=valid)

    count = tl.minimum(BLOCK_R, rows - tl.program_id(1) * BLOCK_R)
    mean = tl.sum(rounded.to(tl.float32), axis=0, keep_dims=True) / count
    distance = tl.where(valid, rounded.to(tl.float32) - mean, 0.0)
    variance = tl.sum(distance * distance, axis=0, keep_dims=True) / count
    moments += (body * tl.num_programs(1) + tl.program_id(1)) * 3 * WIDTH
    store_moments(moments, branch * QUARTER + c, c < QUARTER, count, mean, variance, WIDTH)


def temporal_branches_backward(
    gradient: Tensor,
    x: Tensor,
    extra: Tensor | None,
    statistics: Tensor,
    taps: Tensor,
    weight: Tensor,
    shift: Tensor,
    stride: int,
    groups: int,
    measured: bool,
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    bodies, frames = x.shape[:2]
    branches, tap_count, quarter, _ = taps.shape
    tiling = _tiling(x, stride, groups)
    norm = (statistics, weight, shift)

    grid = _grid(x, tiling)
    d_x = torch.empty_like(x)
    sums = floats(x, bodies, grid[1], 2, len(weight))
    launch(_branches_backward, grid, x[..., : len(weight)], extra, gradient, *norm, taps, d_x, sums, frames, **tiling)
    d_parameters, d_extra = input_gradient(d_x, d_x, sums, x, extra, statistics, weight, None, groups, measured)

    convolved = slice(branches * quarter)
    inputs = (x[..., convolved], extra, gradient[..., convolved], *norm)
    d_taps = floats(x, bodies * SPLITS, *taps.shape)
    grid = (branches * tap_count, blocks(quarter, tiling["BLOCK_C"]) ** 2, bodies * SPLITS)
    launch(_taps_gradient, grid, *inputs, d_taps, frames, SPLITS=SPLITS, **tiling)
    d_kernels = floats(x, branches, quarter, quarter, tap_count)
    torch.sum(d_taps, dim=0, out=d_kernels.permute(0, 3, 1, 2))
    return d_x, d_extra, d_parameters, d_kernels


@triton.jit(do_not_specialize=["frames"])
def _branches_backward(
    x: tl.tensor,
    extra: tl.tensor,
    gradient: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    taps: tl.tensor,
    d_x: tl.tensor,
    sums: tl.tensor,
    frames: tl.tensor,
    JOINTS: tl.constexpr,
    QUARTER: tl.constexpr,
    STRIDE: tl.constexpr,
    GROUPED: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """The gradient of the norm's output, and the sums that the norm's own backward pass needs."""
    WIDTH: tl.constexpr = 4 * QUARTER
    NORMED: tl.constexpr = 3 * QUARTER
    FRAME: tl.constexpr = JOINTS * WIDTH
    branch = tl.program_id(0) % 4
    c = (tl.program_id(0) // 4) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    row = tl.program_id(1) * BLOCK_R + tl.arange(0, BLOCK_R)[:, None]
    body = tl.program_id(2).to(tl.int64)
    valid = (row < frames * JOINTS) & (c < QUARTER)
    t = row // JOINTS
    joint = (row % JOINTS) * WIDTH + branch * QUARTER
    gradients = gradient + body * tl.cdiv(frames, STRIDE) * FRAME + joint
    column = body * frames * FRAME + joint + c

    if branch == PLAIN_BRANCH:
        passed = _output_gradient(gradients + c, t, frames, valid, FRAME, STRIDE)
        tl.store(d_x + column + t * FRAME, passed, mask=valid)
    else:
        channel = branch * QUARTER + c
        statistics += set_offset(body, GROUPED, 3 * NORMED)
        gain, offset = load_affine(statistics, weight, shift, channel, c < QUARTER, NORMED)
        scale = joint_scale(extra, body * JOINTS + row % JOINTS)
        gain = scale * gain
        value = load_floats(x + column + t * FRAME, valid)
        here = relu(gain * value + offset)
        g = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
        if branch == POOL_BRANCH:
            # Each of the three windows that hold this frame gives its gradient to the first of its largest inputs.
            beats_previous = here > _activations(x + column, t - 1, frames, valid, gain, offset, FRAME)
            beats_next = here >= _activations(x + column, t + 1, frames, valid, gain, offset, FRAME)
            wins = beats_previous & (here > _activations(x + column, t - 2, frames, valid, gain, offset, FRAME))
            g += tl.where(wins, _output_gradient(gradients + c, t - 1, frames, valid, FRAME, STRIDE), 0.0)
            wins = beats_previous & beats_next
            g += tl.where(wins, _output_gradient(gradients + c, t, frames, valid, FRAME, STRIDE), 0.0)
            wins = beats_next & (here >= _activations(x + column, t + 2, frames, valid, gain, offset, FRAME))
            g += tl.where(wins, _output_gradient(gradients + c, t + 1, frames, valid, FRAME, STRIDE), 0.0)
        else:
            for first in range(0, QUARTER, BLOCK_C):
                o = first + tl.arange(0, BLOCK_C)
                readable = (row < frames * JOINTS) & (o < QUARTER)
                for tap in tl.static_range(TAPS):
                    at = t - _tap_offset(branch, tap)
                    d_outputs = _output_gradient(gradients + o, at, frames, readable, FRAME, STRIDE)
                    kernel = taps + ((branch * TAPS + tap) * QUARTER + o[:, None]) * QUARTER + c
                    g = dot(d_outputs, tl.load(kernel, mask=(c < QUARTER) & (o[:, None] < QUARTER), other=0.0), g)
        g = tl.where(valid & (here > 0), g, 0.0)
        tl.store(d_x + column + t * FRAME, g, mask=valid)
        centred = scale * value - load_floats(statistics + channel, c < QUARTER)
        sums += (body * tl.num_programs(1) + tl.program_id(1)) * 2 * NORMED
        tl.store(sums + channel, tl.sum(g, axis=0, keep_dims=True), mask=c < QUARTER)
        tl.store(sums + NORMED + channel, tl.sum(g * centred, axis=0, keep_dims=True), mask=c < QUARTER)


@triton.jit(do_not_specialize=["frames"])
def _taps_gradient(
    x: tl.tensor,
    extra: tl.tensor,
    gradient: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    d_taps: tl.tensor,
    frames: tl.tensor,
    SPLITS: tl.constexpr,
    JOINTS: tl.constexpr,
    QUARTER: tl.constexpr,
    STRIDE: tl.constexpr,
    GROUPED: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """One tap's gradient, over a share of one body's rows."""
    WIDTH: tl.constexpr = 4 * QUARTER
    FRAME: tl.constexpr = JOINTS * WIDTH
    branch = tl.program_id(0) // TAPS
    tap = tl.program_id(0) % TAPS
    o = (tl.program_id(1) // tl.cdiv(QUARTER, BLOCK_C)) * BLOCK_C + tl.arange(0, BLOCK_C)
    i = (tl.program_id(1) % tl.cdiv(QUARTER, BLOCK_C)) * BLOCK_C + tl.arange(0, BLOCK_C)
    body = (tl.program_id(2) // SPLITS).to(tl.int64)
    rows = tl.cdiv(frames, STRIDE) * JOINTS
    x += body * frames * FRAME + branch * QUARTER
    gradient += body * rows * WIDTH + branch * QUARTER
    statistics += set_offset(body, GROUPED, 9 * QUARTER)
    gain, offset = load_affine(statistics, weight, shift, branch * QUARTER + i, i < QUARTER, 3 * QUARTER)

    sums = tl.zeros((BLOCK_C, BLOCK_C), tl.float32)
    for block in range(tl.program_id(2) % SPLITS, tl.cdiv(rows, BLOCK_R), SPLITS):
        row = block * BLOCK_R + tl.arange(0, BLOCK_R)[:, None]
        t = (row // JOINTS) * STRIDE + _tap_offset(branch, tap)
        readable = (row < rows) & (i < QUARTER)
        scale = joint_scale(extra, body * JOINTS + row % JOINTS)
        inputs = _activations(x + (row % JOINTS) * WIDTH + i, t, frames, readable, scale * gain, offset, FRAME)
        d_outputs = tl.load(gradient + row * WIDTH + o, mask=(row < rows) & (o < QUARTER), other=0.0)
        sums = dot(tl.trans(d_outputs), inputs.to(d_outputs.dtype), sums)
    d_taps += (tl.program_id(2).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * QUARTER * QUARTER
    tl.store(d_taps + o[:, None] * QUARTER + i, sums, mask=(o[:, None] < QUARTER) & (i < QUARTER))
