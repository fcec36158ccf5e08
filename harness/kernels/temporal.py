"""The temporal unit's four branches, from their first norm to their joining, without a tensor in between."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch.nn import functional as F

from harness.kernels.columns import add_to, rectify
from harness.kernels.norm import Mode, Normaliser, as_rows
from harness.kernels.products import matmul
from harness.kernels.runtime import Array, helper, kernel, scratch, task, warm
from harness.kernels.simd import LANES, fma, if_above, load, load_whole, splat, store

TAPS = 5
PAD = 4  # frames of zeros on either side: enough for dilation 2. After a ReLU, zeros also pad the max-pool.
POOL, PLAIN = 2, 3  # branches 0 and 1 are the convolutions, with dilations 1 and 2


class Branches(torch.autograd.Function):
    """`models.temporal.TemporalUnit.branches`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor, weight: Tensor, shift: Tensor, kernels: Tensor, stride: int, mode: Mode
    ) -> Tensor:
        x = x.contiguous()
        ctx.norm = norm = Normaliser(as_rows(x), bias, weight, shift, None, mode)
        ctx.affine, ctx.stride = np.stack([norm.gain, norm.offset], axis=1).reshape(len(x), 2, PLAIN, -1), stride
        ctx.save_for_backward(x, kernels)
        out = x.new_empty(x[:, ::stride].shape)
        _forward(_quarters(x), ctx.affine, _padded(kernels.permute(0, 3, 2, 1)), stride, _quarters(out))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, kernels = ctx.saved_tensors
        reversed_kernels = _padded(kernels.permute(0, 3, 1, 2).flip(1))
        d_normalised, d_kernels = torch.empty_like(x), torch.empty(len(x), *kernels.permute(0, 3, 2, 1).shape)
        operands = (_quarters(x), ctx.affine, reversed_kernels, ctx.stride, _quarters(gradient.contiguous()))
        _backward(*operands, _quarters(d_normalised), d_kernels)
        _, d_x, *small = ctx.norm.backward(as_rows(d_normalised), as_rows(x))
        return d_x.view(x.shape), *small, d_kernels.sum(dim=0).permute(0, 3, 2, 1), None, None


def _quarters(x: Tensor) -> Tensor:
    return x.unflatten(-1, (4, -1))


def _padded(kernels: Tensor) -> Tensor:
    return F.pad(kernels, (0, -kernels.shape[-1] % LANES)).contiguous()


@helper
def _activate(x: Array, affine: Array, branch: int, out: Array) -> None:
    """A branch after its norm and ReLU, by [joint, padded frame, channel]."""
    for t in range(x.shape[0]):
        for c in range(0, x.shape[3], LANES):
            gain, offset = load(affine, (0, branch, c)), load(affine, (1, branch, c))
            for v in range(x.shape[1]):
                store(out, (v, PAD + t, c), rectify(fma(gain, load(x, (t, v, branch, c)), offset)))


@helper
def _copy(source: Array, out: Array) -> None:
    for t in range(source.shape[0]):
        for v in range(source.shape[1]):
            for c in range(0, source.shape[2], LANES):
                store(out, (t, v, c), load(source, (t, v, c)))


@task
def _convolve(series: Array, weights: Array, dilation: int, stride: int, out: Array) -> None:
    """From [joint, padded frame, channel] to [frame, joint, channel]."""
    frames, joints, channels = out.shape
    joint, frame, channel = series.strides
    start = series[:, PAD - dilation * (TAPS // 2) :]
    windows = as_strided(start, (joints, TAPS, frames, channels), (joint, dilation * frame, stride * frame, channel))
    for v in range(joints):
        matmul(windows[v], weights, out[:, v], False)


@kernel
def _forward(x: Array, affine: Array, kernels: Array, stride: int, out: Array) -> None:
    for b in prange(len(x)):
        _forward_body(x[b], affine[b], kernels, stride, out[b])


@task
def _forward_body(x: Array, affine: Array, kernels: Array, stride: int, out: Array) -> None:
    frames, joints, _, channels = x.shape
    active = scratch(joints, frames + 2 * PAD, channels)
    warm(x.reshape(frames, joints, -1))
    warm(out.reshape(len(out), joints, -1))
    for branch in range(POOL):
        _activate(x, affine, branch, active)
        _convolve(active, kernels[branch], branch + 1, stride, out[:, :, branch])
    _activate(x, affine, POOL, active)
    for t in range(len(out)):
        at = PAD + t * stride
        for v in range(joints):
            for c in range(0, channels, LANES):
                largest = load_whole(active, (v, at, c))
                for other in (load_whole(active, (v, at - 1, c)), load_whole(active, (v, at + 1, c))):
                    largest = if_above(other, largest, other, largest)
                store(out, (t, v, POOL, c), largest)
    _copy(x[::stride, :, PLAIN], out[:, :, PLAIN])


@kernel
def _backward(
    x: Array, affine: Array, reversed_kernels: Array, stride: int, gradient: Array, d_x: Array, d_kernels: Array
) -> None:
    for b in prange(len(x)):
        _backward_body(x[b], affine[b], reversed_kernels, stride, gradient[b], d_x[b], d_kernels[b])


@task
def _backward_body(
    x: Array, affine: Array, reversed_kernels: Array, stride: int, gradient: Array, d_x: Array, d_kernels: Array
) -> None:
    frames, joints, _, channels = x.shape
    active, d_out = scratch(joints, frames + 2 * PAD, channels), scratch(joints, frames + 2 * PAD, channels)
    d_active = scratch(joints, frames + 2 * PAD, channels)
    d_strided = d_out[:, PAD : PAD + frames : stride]  # the frames that a stride skips stay zero
    warm(x.reshape(frames, joints, -1))
    warm(gradient.reshape(len(gradient), joints, -1))
    warm(d_x.reshape(frames, joints, -1))
    for branch in range(PLAIN):
        _activate(x, affine, branch, active)
        _copy(gradient[:, :, branch], d_strided.transpose(1, 0, 2))
        if branch == POOL:
            d_active[:] = 0
            _unpool(active, d_out, stride, d_active)
        else:
            unpadded = d_active[:, PAD : PAD + frames, :channels].transpose(1, 0, 2)
            _convolve(d_out, reversed_kernels[branch], branch + 1, 1, unpadded)
            for v in range(joints):
                for tap in range(TAPS):
                    first = PAD + (branch + 1) * (tap - TAPS // 2)
                    inputs = active[v : v + 1, first : first + frames : stride, :channels].transpose(0, 2, 1)
                    matmul(inputs, d_strided[v : v + 1], d_kernels[branch, tap], v > 0)
        for t in range(frames):
            for v in range(joints):
                for c in range(0, channels, LANES):
                    at = (v, PAD + t, c)
                    passed = if_above(load_whole(active, at), splat(0), load_whole(d_active, at), splat(0))
                    store(d_x, (t, v, branch, c), passed)
    _copy(gradient[:, :, PLAIN], d_strided.transpose(1, 0, 2))
    _copy(d_out[:, PAD : PAD + frames].transpose(1, 0, 2), d_x[:, :, PLAIN])


@helper
def _unpool(active: Array, d_out: Array, stride: int, d_active: Array) -> None:
    """Each output's gradient goes to the first of its largest inputs."""
    zero = splat(0)
    for v in range(active.shape[0]):
        for t in range(PAD, active.shape[1] - PAD, stride):
            for c in range(0, active.shape[2], LANES):
                before, here = load_whole(active, (v, t - 1, c)), load_whole(active, (v, t, c))
                after, g = load_whole(active, (v, t + 1, c)), load_whole(d_out, (v, t, c))
                to_after = if_above(after, if_above(here, before, here, before), g, zero)
                to_here = if_above(here, before, g - to_after, zero)
                add_to(d_active, (v, t - 1, c), g - to_after - to_here)
                add_to(d_active, (v, t, c), to_here)
                add_to(d_active, (v, t + 1, c), to_after)
