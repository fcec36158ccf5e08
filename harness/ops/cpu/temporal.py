"""The temporal unit's four branches, from their first norm to their joining, without a tensor in between."""

import numpy as np
import torch
from numba import prange
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from harness.ops.constants import DILATIONS, TAPS
from harness.ops.constants import PLAIN_BRANCH as PLAIN
from harness.ops.constants import POOL_BRANCH as POOL
from harness.ops.cpu.columns import rectify
from harness.ops.cpu.memory import empty_like
from harness.ops.cpu.norm import affine, as_rows, measure, normalise_backward
from harness.ops.cpu.operands import operand, pack, pack_rows, row_operand
from harness.ops.cpu.products import matmul
from harness.ops.cpu.runtime import Array, as_array, helper, kernel, pad_rows, scratch, share_count, share_of_body, task
from harness.ops.cpu.simd import LANES, fma, if_above, load, load_whole, prefetch, splat, store
from harness.ops.norm import NormState

PAD = 4  # frames of zeros on either side: enough for dilation 2. After a ReLU, zeros also pad the max-pool.


def temporal_branches(
    x: Tensor, extra: None, bias: Tensor, kernels: Tensor, stride: int, *state: object
) -> tuple[Tensor, None, Tensor, Tensor]:
    norm = NormState._make(state)
    statistics = measure(as_rows(x), bias, norm)
    coefficients = _coefficients(len(x), statistics, norm.weight, norm.shift)
    taps = pad_rows(kernels.permute(0, 3, 2, 1))  # (branch, tap, input, output)
    out = empty_like(x[:, ::stride])
    _forward(_quarters(x), coefficients, taps, stride, _quarters(out), share_count())
    return out, None, torch.from_numpy(statistics), taps


def temporal_branches_backward(
    gradient: Tensor,
    x: Tensor,
    extra: None,
    statistics: Tensor,
    taps: Tensor,
    weight: Tensor,
    shift: Tensor,
    stride: int,
    groups: int,
    measured: bool,
) -> tuple[Tensor, None, Tensor, Tensor]:
    coefficients = _coefficients(len(x), as_array(statistics), weight, shift)
    taps = taps[..., : x.shape[-1] // 4]
    reversed_taps = pad_rows(taps.mT.flip(1))
    d_normalised = empty_like(x)
    d_taps = torch.zeros(share_count(), *taps.shape)
    _backward(_quarters(x), coefficients, reversed_taps, stride, _quarters(gradient), _quarters(d_normalised), d_taps)
    d_x, _, d_parameters = normalise_backward(
        [d_normalised], None, None, x, None, None, None, statistics, weight, None, groups, measured
    )
    return d_x, None, d_parameters, d_taps.sum(dim=0).permute(0, 3, 2, 1)


def _coefficients(bodies: int, statistics: Array, weight: Tensor, shift: Tensor) -> Array:
    """The norm's gain and offset, by [body, gain or offset, branch, channel]."""
    coefficients = np.empty((bodies, 2, len(weight)), np.float32)
    coefficients[:, 0], coefficients[:, 1] = affine(statistics, weight, shift)
    return coefficients.reshape(bodies, 2, PLAIN, -1)


def _quarters(x: Tensor) -> Tensor:
    return x.unflatten(-1, (4, -1))


@helper
def _activate(x: Array, affine: Array, out: Array) -> None:
    """One joint's first three branches after their norm and ReLU, by [branch, padded frame, channel]."""
    for branch in range(PLAIN):
        for c in range(0, x.shape[2], LANES):
            gain, offset = load(affine, (0, branch, c)), load(affine, (1, branch, c))
            for t in range(len(x)):
                store(out, (branch, PAD + t, c), rectify(fma(gain, load(x, (t, branch, c)), offset)))


@helper
def _copy(source: Array, out: Array) -> None:
    for t in range(len(source)):
        for c in range(0, source.shape[1], LANES):
            store(out, (t, c), load(source, (t, c)))


@helper
def _fetch(x: Array, joint: int, branch: int) -> None:
    """Ask for part of the next joint, so that it arrives while one branch of this joint is convolved."""
    for t in range(branch, len(x) if joint + 1 < x.shape[1] else 0, len(DILATIONS)):
        for at in range(0, x.shape[2] * x.shape[3], 64 // x.itemsize):
            prefetch(x, (t, joint + 1, 0, at))


@task
def _windows(series: Array, dilation: int, stride: int, frames: int) -> Array:
    """A padded series as [tap, output frame, channel]."""
    frame, channel = series.strides
    start = series[PAD - dilation * (TAPS // 2) :]
    return as_strided(start, (TAPS, frames, series.shape[1]), (dilation * frame, stride * frame, channel))


@task
def _packed_taps(features: Array, kernels: Array) -> Array:
    """The kernels (branch, tap, input, output) as an operand for each branch."""
    branches, _, inputs, outputs = kernels.shape
    packed = operand(features, branches * TAPS, inputs, outputs)
    pack(kernels.reshape(-1, inputs, outputs), packed)
    return packed.reshape(branches, TAPS, -1, outputs)


@kernel
def _forward(x: Array, affine: Array, kernels: Array, stride: int, out: Array, shares: int) -> None:
    for share in prange(shares):
        for b in range(len(x)):
            start, stop = share_of_body(share, shares, b, len(x), x.shape[2])
            if start < stop:
                _forward_body(x[b], start, stop, affine[b], kernels, stride, out[b])


@task
def _forward_body(x: Array, start: int, stop: int, affine: Array, kernels: Array, stride: int, out: Array) -> None:
    """For the joints from `start` to `stop`."""
    frames, _, _, channels = x.shape
    active = scratch(PLAIN, frames + 2 * PAD, channels)
    inputs = row_operand(x, len(DILATIONS), frames + 2 * PAD, channels)
    taps = _packed_taps(x, kernels)
    for v in range(start, stop):
        _activate(x[:, v], affine, active)
        pack_rows(active[: len(DILATIONS), :, :channels], inputs)
        for branch, dilation in enumerate(DILATIONS):
            _fetch(x, v, branch)
            _fetch(out, v, branch)
            windows = _windows(inputs[branch], dilation, stride, len(out))
            matmul(windows, taps[branch], out[:, v, branch], False)
        for t in range(len(out)):
            at = PAD + t * stride
            for c in range(0, channels, LANES):
                largest = load_whole(active, (POOL, at, c))
                for other in (load_whole(active, (POOL, at - 1, c)), load_whole(active, (POOL, at + 1, c))):
                    largest = if_above(other, largest, other, largest)
                store(out, (t, v, POOL, c), largest)
        _copy(x[::stride, v, PLAIN], out[:, v, PLAIN])


@kernel
def _backward(
    x: Array, affine: Array, reversed_kernels: Array, stride: int, gradient: Array, d_x: Array, d_kernels: Array
) -> None:
    for share in prange(len(d_kernels)):
        for b in range(len(x)):
            start, stop = share_of_body(share, len(d_kernels), b, len(x), x.shape[2])
            if start < stop:
                _backward_body(
                    x[b], start, stop, affine[b], reversed_kernels, stride, gradient[b], d_x[b], d_kernels[share]
                )


@task
def _backward_body(
    x: Array, start: int, stop: int, affine: Array, reversed_kernels: Array, stride: int,
    gradient: Array, d_x: Array, d_kernels: Array,
) -> None:  # fmt: skip
    """For the joints from `start` to `stop`. Their gradient of the kernels is added to `d_kernels`."""
    frames, _, branches, channels = x.shape
    active, d_out = scratch(PLAIN, frames + 2 * PAD, channels), scratch(branches, frames + 2 * PAD, channels)
    d_active = scratch(PLAIN, frames + 2 * PAD, channels)
    d_strided = d_out[:, PAD : PAD + frames : stride]  # the frames that a stride skips stay zero
    taps = _packed_taps(x, reversed_kernels)
    d_rows = row_operand(x, len(DILATIONS), frames + 2 * PAD, channels)
    d_columns = operand(x, len(DILATIONS), len(gradient), channels)
    inputs = operand(x, TAPS, len(gradient), channels)
    for v in range(start, stop):
        _activate(x[:, v], affine, active)
        for branch in range(branches):
            _copy(gradient[:, v, branch], d_strided[branch])
        pack_rows(d_out[: len(DILATIONS), :, :channels], d_rows)
        pack(d_strided[: len(DILATIONS)], d_columns)
        for branch, dilation in enumerate(DILATIONS):
            for array in (x, gradient, d_x):
                _fetch(array, v, branch)
            windows = _windows(d_rows[branch], dilation, 1, frames)
            matmul(windows, taps[branch], d_active[branch, PAD : PAD + frames, :channels], False)
            by_input = pack(_windows(active[branch], dilation, stride, len(gradient)), inputs).transpose(0, 2, 1)
            for tap in range(TAPS):
                matmul(by_input[tap : tap + 1], d_columns[branch : branch + 1], d_kernels[branch, tap], True)
        _unpool(active[POOL], d_out[POOL], d_active[POOL])
        for branch in range(PLAIN):
            for t in range(frames):
                for c in range(0, channels, LANES):
                    at = (branch, PAD + t, c)
                    passed = if_above(load_whole(active, at), splat(0), load_whole(d_active, at), splat(0))
                    store(d_x, (t, v, branch, c), passed)
        _copy(d_out[PLAIN, PAD : PAD + frames], d_x[:, v, PLAIN])


@helper
def _unpool(active: Array, d_out: Array, d_active: Array) -> None:
    """Each output's gradient goes to the first of its largest inputs."""
    zero = splat(0)
    for c in range(0, active.shape[1], LANES):
        owed_before, owed_here = zero, zero
        for t in range(PAD, len(active) - PAD + 1):
            before, here = load_whole(active, (t - 1, c)), load_whole(active, (t, c))
            after, g = load_whole(active, (t + 1, c)), load_whole(d_out, (t, c))
            to_after = if_above(after, if_above(here, before, here, before), g, zero)
            to_here = if_above(here, before, g - to_after, zero)
            store(d_active, (t - 1, c), owed_before + (g - to_after - to_here))
            owed_before, owed_here = owed_here + to_here, to_after
