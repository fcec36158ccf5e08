"""The passes of a norm that ends in a ReLU, over (B, T, V, C).

The forward pass also measures its output over time, which MJA, MCR and the next block's topology would otherwise
read it again for. The backward pass takes in the gradients of those moments, and of the skip connections.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.ops.constants import EPSILON
from harness.ops.cpu.columns import add_to, rectify
from harness.ops.cpu.memory import empty_like
from harness.ops.cpu.runtime import Array, helper, kernel, share_count, share_of_body
from harness.ops.cpu.simd import LANES, fma, if_above, load, splat, sqrt, store


def rectified(x: Tensor, gain: Array, offset: Array, add: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """y = ReLU(gain · x + offset + add), with its mean and its deviation over time. `gain` is (B or 1, C)."""
    bodies, _, joints, channels = x.shape
    y = empty_like(x)
    mean = np.zeros((bodies, joints, channels), np.float32)
    std = np.zeros_like(mean)
    _forward(x, gain, offset, x[:0] if add is None else add, y, mean, std, share_count())
    return y, torch.from_numpy(mean), torch.from_numpy(std)


@kernel
def _forward(x: Array, gain: Array, offset: Array, add: Array, y: Array, mean: Array, std: Array, shares: int) -> None:
    for share in prange(shares):
        for b in range(len(x)):
            start, stop = share_of_body(share, shares, b, len(x), x.shape[2])
            if start < stop:
                own = b % len(gain)
                _forward_body(x[b], start, stop, gain[own], offset[own], add[b : b + 1], y[b], mean[b], std[b])


@helper
def _forward_body(
    x: Array, start: int, stop: int, gain: Array, offset: Array, add: Array, y: Array, mean: Array, std: Array
) -> None:
    """For the joints from `start` to `stop`.

    Sums are taken about the first frame, so that a large mean does not swamp the variance. They gather in `mean`
    and `std` until the last frame.
    """
    frames, _, channels = x.shape
    for t in range(frames):
        for v in range(start, stop):
            for c in range(0, channels, LANES):
                value = fma(load(gain, (c,)), load(x, (t, v, c)), load(offset, (c,)))
                if len(add):
                    value = value + load(add, (0, t, v, c))
                store(y, (t, v, c), rectify(value))
                distance = load(y, (t, v, c)) - load(y, (0, v, c))
                add_to(mean, (v, c), distance)
                add_to(std, (v, c), distance * distance)

    share = splat(1 / frames)
    for v in range(start, stop):
        for c in range(0, channels, LANES):
            distance = share * load(mean, (v, c))
            variance = rectify(share * load(std, (v, c)) - distance * distance)
            store(mean, (v, c), load(y, (0, v, c)) + distance)
            store(std, (v, c), sqrt(variance + splat(EPSILON)))


def rectified_backward(
    gradients: list[Tensor],
    d_mean: Tensor | None,
    d_std: Tensor | None,
    x: Tensor,
    y: Tensor,
    mean: Tensor,
    std: Tensor,
    centre: Array,
) -> tuple[Tensor, Array]:
    """g, the gradient behind the ReLU, and (2, B, C): each body's sums of g and of g · (x − centre)."""
    bodies, frames, _, channels = x.shape
    # The moments add slope · y + offset to y's gradient.
    offset = torch.zeros_like(mean) if d_mean is None else d_mean / frames
    slope = mean[:0]
    if d_std is not None:
        slope = d_std / (frames * std)
        offset = offset.addcmul(slope, mean, value=-1)
    first, second, third = (*gradients, x[:0], x[:0], x[:0])[:3]
    d_sum = empty_like(x)
    sums = np.zeros((2, bodies, channels), np.float32)
    _backward(first, second, third, slope, offset, x, y, centre, d_sum, sums)
    return d_sum, sums


@kernel
def _backward(
    first: Array, second: Array, third: Array, slope: Array, offset: Array,
    x: Array, y: Array, centre: Array, d_sum: Array, sums: Array,
) -> None:  # fmt: skip
    bodies, frames, joints, channels = x.shape
    for b in prange(bodies):
        own = np.int64(b) % len(centre)
        for t in range(frames):
            for v in range(joints):
                for c in range(0, channels, LANES):
                    output = load(y, (b, t, v, c))
                    g = load(offset, (b, v, c))
                    if len(slope):
                        g = fma(load(slope, (b, v, c)), output, g)
                    if len(first):
                        g = g + load(first, (b, t, v, c))
                    if len(second):
                        g = g + load(second, (b, t, v, c))
                    if len(third):
                        g = g + load(third, (b, t, v, c))
                    g = if_above(output, splat(0), g, splat(0))
                    store(d_sum, (b, t, v, c), g)
                    add_to(sums, (0, b, c), g)
                    add_to(sums, (1, b, c), g * (load(x, (b, t, v, c)) - load(centre, (own, c))))
