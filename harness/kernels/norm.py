"""BatchNorm and GroupNorm with the bias before them and the DropPath, skip and ReLU after, in two passes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.kernels.columns import blend, gradient_sums, moments
from harness.kernels.runtime import Array, as_array


class Mode(NamedTuple):
    groups: int | None  # None for BatchNorm
    running_mean: Tensor | None
    running_variance: Tensor | None
    training: bool
    epsilon: float
    momentum: float


class Normaliser:
    """scale · norm(x + bias) as gain · x + offset, for each body and channel, and the gradients of that.

    x is (B, rows, columns). Columns past the norm's channels are left as they are.
    """

    def __init__(self, x: Tensor, bias: Tensor, weight: Tensor, shift: Tensor, scale: Tensor | None, mode: Mode):
        self.mode, self.channels, self.rows, self.columns = mode, len(weight), x.shape[1], x.shape[2]
        self.scale = np.ones((len(x), 1), np.float32) if scale is None else as_array(scale.float())[:, None]
        self.weight = self.scale * as_array(weight)
        self.measured = mode.groups is not None or mode.training
        if self.measured:
            self.mean, spread = (moment[:, : self.channels] for moment in moments(x))
            biased = self.mean + as_array(bias)
            mean = self._pool(biased)
            variance = self._pool(spread + np.square(biased - mean))
        if mode.running_mean is not None and mode.running_variance is not None:
            running_mean, running_variance = as_array(mode.running_mean), as_array(mode.running_variance)
            if mode.training:
                count = len(x) * self.rows
                running_mean += mode.momentum * (mean[0] - running_mean)
                running_variance += mode.momentum * (variance[0] * count / max(1, count - 1) - running_variance)
            else:
                mean, variance = running_mean[None], running_variance[None]
        self.centre, self.inverse = mean - as_array(bias), 1 / np.sqrt(variance + mode.epsilon)
        self.gain = self.weight * self.inverse
        self.offset = self.scale * as_array(shift) - self.gain * self.centre

    def _pool(self, values: Array) -> Array:
        """Average (B, C) over whatever shares its statistics."""
        if self.mode.groups is None:
            return values.sum(axis=0, keepdims=True) / len(values)
        size = self.channels // self.mode.groups
        return (values.reshape(len(values), -1, size).sum(axis=2) / size).repeat(size, axis=1)

    def _widen(self, values: Array, fill: float) -> Array:
        if self.columns == self.channels:
            return values
        rest = np.full((len(values), self.columns - self.channels), fill, np.float32)
        return np.concatenate([values, rest], axis=1)

    def backward(self, gradient: Tensor, x: Tensor, relu: Tensor | None = None) -> tuple[Tensor, ...]:
        """The gradient behind the ReLU, then those of x, bias, weight and shift."""
        masked, sums = gradient_sums(gradient, x, self._widen(self.centre, 0), relu)
        total, product = sums[0, :, : self.channels], sums[1, :, : self.channels] * self.inverse
        d_bias, x_gain, offset = self.gain * total, np.zeros_like(total), np.zeros_like(total)
        if self.measured:  # x also acts through its mean and its variance
            x_gain = self._pool(self.weight * product) * (np.square(self.inverse) / -self.rows)
            offset = self._pool(self.weight * total) * (self.inverse / -self.rows) - x_gain * self.centre
            d_bias += self.rows * (x_gain * self.mean + offset)
        d_x = blend(x, self._widen(x_gain, 0), self._widen(offset, 0), masked, self._widen(self.gain, 1))
        small = (d_bias, self.scale * product, self.scale * total)
        return masked, d_x, *(torch.from_numpy(values.sum(axis=0)) for values in small)


def as_rows(x: Tensor) -> Tensor:
    """(B, T, V, C) as (B, T · V, C)."""
    return x.contiguous().flatten(1, 2)


class Normalise(torch.autograd.Function):
    """`models.layers.Norm.forward`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor, weight: Tensor, shift: Tensor,
        add: Tensor | None, scale: Tensor | None, relu: bool, mode: Mode,
    ) -> Tensor:  # fmt: skip
        rows = as_rows(x)
        ctx.norm = norm = Normaliser(rows, bias, weight, shift, scale, mode)
        y = blend(rows, norm.gain, norm.offset, None if add is None else as_rows(add), relu=relu).view(x.shape)
        ctx.save_for_backward(rows, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, y = ctx.saved_tensors
        masked, d_x, *small = ctx.norm.backward(as_rows(gradient), rows, None if y is None else as_rows(y))
        d_add = masked.view(gradient.shape) if ctx.needs_input_grad[4] else None
        return d_x.view(gradient.shape), *small, d_add, None, None, None
