"""BatchNorm and GroupNorm in two passes each way: one for the sums, and one that applies them.

Here features are (B, rows, columns). Columns past the norm's channels are left as they are. A norm's statistics are
(3, B or 1, C): the centre that is subtracted from x, the inverse of the deviation, and each channel's own mean.
"""

import numpy as np
import torch
from torch import Tensor

from harness.ops.constants import EPSILON, MOMENTUM
from harness.ops.cpu.columns import blend, gradient_sums, moments
from harness.ops.cpu.rectified import rectified, rectified_backward
from harness.ops.cpu.runtime import Array, as_array
from harness.ops.norm import NormState


def normalise(
    x: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    add: Tensor | None,
    partial_moments: None,
    relu: bool,
    *state: object,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    norm = NormState._make(state)
    statistics = measure(as_rows(x), bias, norm)
    gain, offset = affine(statistics, norm.weight, norm.shift)
    if scale is not None:
        gain = gain * as_array(scale)[:, None]
        offset = offset * as_array(scale)[:, None]
    if relu:
        y, mean, std = rectified(x, gain, offset, add)
        return y, torch.from_numpy(statistics), mean, std
    y = blend(as_rows(x), gain, offset, None if add is None else as_rows(add))
    return y.view(x.shape), torch.from_numpy(statistics), None, None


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
    rows, columns = x.shape[1] * x.shape[2], x.shape[3]
    centre, inverse, channel_mean = as_array(statistics)
    channels = len(weight)
    body_scale = np.ones((len(x), 1), np.float32) if scale is None else as_array(scale)[:, None]

    if y is None or mean is None or std is None:  # there was no ReLU
        [d_sum] = gradients
        sums = gradient_sums(as_rows(d_sum), as_rows(x), _widen(centre, columns, 0))
    else:
        d_sum, sums = rectified_backward(gradients, d_mean, d_std, x, y, mean, std, centre)
    d_shift = body_scale * sums[0, :, :channels]
    d_weight = body_scale * sums[1, :, :channels] * inverse

    # d_x = gain · d_sum + x_gain · x + offset. The last two terms are what x does through its mean and variance.
    gain = body_scale * as_array(weight) * inverse
    x_gain = offset = np.zeros_like(centre)
    if measured:
        x_gain = _pool(as_array(weight) * d_weight, groups) * (np.square(inverse) / -rows)
        offset = _pool(as_array(weight) * d_shift, groups) * (inverse / -rows) - x_gain * centre
    d_bias = as_array(weight) * inverse * d_shift + rows * (x_gain * channel_mean + offset)
    x_gain = _widen(x_gain, columns, 0)
    offset = _widen(offset, columns, 0)
    gain = _widen(gain, columns, 1)
    d_x = blend(as_rows(x), x_gain, offset, as_rows(d_sum), gain)

    d_parameters = torch.from_numpy(np.stack([d_bias, d_weight, d_shift]).sum(axis=1))
    return d_x.view(x.shape), None if y is None else d_sum, d_parameters


def measure(x: Tensor, bias: Tensor | None, norm: NormState) -> Array:
    """The statistics of x + bias. In training, BatchNorm's running averages are updated too."""
    added = 0 if bias is None else as_array(bias)
    if norm.measures:
        body_mean, body_variance = (moment[:, : len(norm.weight)] for moment in moments(x))
        mean = _pool(body_mean + added, norm.groups)
        variance = _pool(body_variance + np.square(body_mean + added - mean), norm.groups)
    if norm.running_mean is not None and norm.running_variance is not None:
        running_mean = as_array(norm.running_mean)
        running_variance = as_array(norm.running_variance)
        if norm.training:
            count = x.shape[0] * x.shape[1]
            running_mean += MOMENTUM * (mean[0] - running_mean)
            running_variance += MOMENTUM * (variance[0] * count / max(1, count - 1) - running_variance)
        else:
            mean = running_mean[None]
            variance = running_variance[None]
    centre = mean - added
    return np.array([centre, 1 / np.sqrt(variance + EPSILON), body_mean if norm.groups else centre])


def affine(statistics: Array, weight: Tensor, shift: Tensor) -> tuple[Array, Array]:
    """The norm as gain · x + offset."""
    centre, inverse, _ = statistics
    gain = as_array(weight) * inverse
    return gain, as_array(shift) - gain * centre


def as_rows(x: Tensor) -> Tensor:
    """(B, T, V, C) as (B, T · V, C)."""
    return x.flatten(1, 2)


def _pool(values: Array, groups: int) -> Array:
    """Average (B, C) over whatever shares its statistics: the bodies, or else the channels of a group."""
    if not groups:
        return values.sum(axis=0, keepdims=True) / len(values)
    size = values.shape[1] // groups
    return (values.reshape(len(values), groups, size).sum(axis=2) / size).repeat(size, axis=1)


def _widen(values: Array, columns: int, fill: float) -> Array:
    if values.shape[1] == columns:
        return values
    rest = np.full((len(values), columns - values.shape[1]), fill, np.float32)
    return np.concatenate([values, rest], axis=1)
