"""The small kernels of a norm, which pool the partial sums of its passes over the features.

A set is the bodies that share statistics: all of them for BatchNorm, and each one for GroupNorm. Statistics are
(sets, 3, C): the centre that is subtracted from x, the inverse of the deviation, and each channel's own mean.
"""

import triton
import triton.language as tl
from torch import Tensor

from harness.ops import constants
from harness.ops.cuda.runtime import block_size, blocks, floats, launch, load_floats, total
from harness.ops.norm import NormState

EPSILON = tl.constexpr(constants.EPSILON)
MOMENTUM = tl.constexpr(constants.MOMENTUM)
TILE = 2048  # partial sums that a program holds at a time
BATCH_NORM_SPAN = 4  # channels for each program


def _pooling(bodies: int, channels: int, groups: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and the constants of a kernel with a program for each set and span of channels."""
    sets = bodies if groups else 1
    span = channels // groups if groups else BATCH_NORM_SPAN
    block = block_size(span)
    rows = max(1, min(32, TILE // block)) if groups else TILE // block
    tiling = {"GROUPED": groups > 0, "CHANNELS": channels, "SPAN": span, "BLOCK_P": rows, "BLOCK_C": block}
    return (sets, blocks(channels, span)), tiling


@triton.jit
def set_offset(body: tl.tensor, GROUPED: tl.constexpr, SIZE: tl.constexpr) -> tl.tensor:
    """Where a body's entry starts in a tensor that has SIZE numbers for each set."""
    return body * SIZE if GROUPED else 0


@triton.jit
def load_affine(
    statistics: tl.tensor, weight: tl.tensor, shift: tl.tensor, c: tl.tensor, valid: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """One set's norm as gain · x + offset."""
    gain = load_floats(weight + c, valid) * load_floats(statistics + CHANNELS + c, valid)
    return gain, load_floats(shift + c, valid) - gain * load_floats(statistics + c, valid)


def pool_moments(moments: Tensor | None, bias: Tensor | None, norm: NormState) -> Tensor:
    """The statistics of x + bias, from x's partial moments (B, parts, 3, C), or from the running averages if None.

    In training, the running averages are updated too.
    """
    bodies, body_parts = (1, 1) if moments is None else moments.shape[:2]
    channels = len(norm.weight)
    grid, tiling = _pooling(bodies, channels, norm.groups)
    sets = grid[0]
    statistics = floats(norm.weight, sets, 3, channels)
    running = (norm.running_mean, norm.running_variance)
    launch(_pool_moments, grid, statistics, moments, bias, *running, bodies * body_parts // sets, **tiling)
    return statistics


@triton.jit(do_not_specialize=["parts"])
def _pool_moments(
    statistics: tl.tensor,
    moments: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_variance: tl.tensor,
    parts: tl.tensor,
    GROUPED: tl.constexpr,
    CHANNELS: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    c = tl.program_id(1) * SPAN + tl.arange(0, BLOCK_C)
    valid = (tl.arange(0, BLOCK_C) < SPAN) & (c < CHANNELS)
    added = tl.zeros((BLOCK_C,), tl.float32)
    if bias is not None:
        added = load_floats(bias + c, valid)
    if running_mean is not None:
        old_mean = load_floats(running_mean + c, valid)
        old_variance = load_floats(running_variance + c, valid)

    if moments is None:
        mean = old_mean
        variance = old_variance
        channel_mean = mean - added
    else:
        # Sums are taken about the first part's mean, so that a large mean does not swamp the variance.
        moments += tl.program_id(0) * parts * 3 * CHANNELS
        pivot = load_floats(moments + CHANNELS + c, valid)
        counts = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
        distances = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
        squares = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
        for first in range(0, parts, BLOCK_P):
            part = first + tl.arange(0, BLOCK_P)[:, None]
            present = (part < parts) & valid
            at = moments + part * 3 * CHANNELS + c
            weight = load_floats(at, present)
            distance = load_floats(at + CHANNELS, present) - pivot
            counts += weight
            distances += weight * distance
            squares += weight * (distance * distance + load_floats(at + 2 * CHANNELS, present))
        count = tl.maximum(tl.sum(counts, axis=0), 1.0)
        mean_distance = tl.sum(distances, axis=0) / count
        channel_mean = pivot + mean_distance
        mean = channel_mean + added
        variance = tl.maximum(tl.sum(squares, axis=0) / count - mean_distance * mean_distance, 0.0)
        if GROUPED:
            group_mean = tl.sum(mean) / SPAN
            spread = tl.where(valid, variance + (mean - group_mean) * (mean - group_mean), 0.0)
            mean = tl.full((BLOCK_C,), group_mean, tl.float32)
            variance = tl.full((BLOCK_C,), tl.sum(spread) / SPAN, tl.float32)
        else:
            unbiased = variance * count / tl.maximum(count - 1, 1.0)
            tl.debug_barrier()  # several threads read each running average, and one overwrites it
            tl.store(running_mean + c, old_mean + MOMENTUM * (mean - old_mean), mask=valid)
            tl.store(running_variance + c, old_variance + MOMENTUM * (unbiased - old_variance), mask=valid)

    statistics += tl.program_id(0) * 3 * CHANNELS
    tl.store(statistics + c, mean - added, mask=valid)
    tl.store(statistics + CHANNELS + c, 1 / tl.sqrt(variance + EPSILON), mask=valid)
    tl.store(statistics + 2 * CHANNELS + c, channel_mean, mask=valid)


def pool_gradient_sums(
    sums: Tensor, rows: int, statistics: Tensor, weight: Tensor, groups: int, measured: bool
) -> tuple[Tensor, Tensor]:
    """Turn partial sums into what x does through its statistics, and into the parameters' gradients.

    `sums` is (B, parts, 2, C): those of g and of g · (x − centre), for the gradient g of the norm's output, over a
    body's `rows` rows. The results are (sets, 2, C), an offset and a slope in x − centre to add to the gradient of x,
    and (3, C) for the bias, the weight and the shift.
    """
    bodies, body_parts, _, channels = sums.shape
    grid, tiling = _pooling(bodies, channels, groups)
    sets = grid[0]
    corrections = floats(sums, sets, 2, channels)
    d_parameters = floats(sums, sets, 3, channels)
    sizes = (bodies * body_parts // sets, bodies * rows // sets)
    launch(_pool_sums, grid, sums, statistics, weight, corrections, d_parameters, *sizes, MEASURED=measured, **tiling)
    return corrections, total(d_parameters)


@triton.jit(do_not_specialize=["parts", "rows"])
def _pool_sums(
    sums: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    corrections: tl.tensor,
    d_parameters: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    MEASURED: tl.constexpr,
    GROUPED: tl.constexpr,
    CHANNELS: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    c = tl.program_id(1) * SPAN + tl.arange(0, BLOCK_C)
    valid = (tl.arange(0, BLOCK_C) < SPAN) & (c < CHANNELS)
    statistics += tl.program_id(0) * 3 * CHANNELS
    centre = load_floats(statistics + c, valid)
    inverse = load_floats(statistics + CHANNELS + c, valid)
    channel_mean = load_floats(statistics + 2 * CHANNELS + c, valid)
    gain = load_floats(weight + c, valid) * inverse

    totals = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    products = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for first in range(0, parts, BLOCK_P):
        part = first + tl.arange(0, BLOCK_P)[:, None]
        at = (tl.program_id(0) * parts + part) * 2 * CHANNELS + c
        totals += load_floats(sums + at, (part < parts) & valid)
        products += load_floats(sums + CHANNELS + at, (part < parts) & valid)
    d_shift = tl.sum(totals, axis=0)
    d_weight = tl.sum(products, axis=0) * inverse

    offset = tl.zeros((BLOCK_C,), tl.float32)
    slope = tl.zeros((BLOCK_C,), tl.float32)
    if MEASURED and GROUPED:
        offset -= tl.sum(gain * d_shift) / SPAN / rows
        slope -= tl.sum(gain * d_weight * inverse) / SPAN / rows
    elif MEASURED:
        offset -= gain * d_shift / rows
        slope -= gain * d_weight * inverse / rows
    d_bias = gain * d_shift + rows * (offset + slope * (channel_mean - centre))

    corrections += tl.program_id(0) * 2 * CHANNELS
    tl.store(corrections + c, offset, mask=valid)
    tl.store(corrections + CHANNELS + c, slope, mask=valid)
    d_parameters += tl.program_id(0) * 3 * CHANNELS
    tl.store(d_parameters + c, d_bias, mask=valid)
    tl.store(d_parameters + CHANNELS + c, d_weight, mask=valid)
    tl.store(d_parameters + 2 * CHANNELS + c, d_shift, mask=valid)
