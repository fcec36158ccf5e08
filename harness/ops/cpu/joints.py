"""Statistics over time, and scaling, for each joint of (B, T, V, C). Rows are frames, and columns are V × C."""

import numpy as np
import torch
from torch import Tensor

from harness.ops.cpu.columns import blend, gradient_sums, moments
from harness.ops.cpu.runtime import Array, as_array


def temporal_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean, variance = moments(x.flatten(2))
    return _by_joint(mean, x), _by_joint(variance, x)


def temporal_std_backward(x: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
    gain = as_array(slope.flatten(1))
    return blend(x.flatten(2), gain, -gain * as_array(mean.flatten(1))).view(x.shape)


def scale_joints(x: Tensor, extra: Tensor) -> Tensor:
    gain = np.repeat(1 + as_array(extra), x.shape[-1], axis=1)
    return blend(x.flatten(2), gain, 0).view(x.shape)


def scale_joints_backward(gradient: Tensor, x: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
    _, products = gradient_sums(gradient.flatten(2), x.flatten(2), 0)
    return scale_joints(gradient, extra), _by_joint(products, x).sum(dim=-1)


def _by_joint(columns: Array, x: Tensor) -> Tensor:
    return torch.from_numpy(columns.reshape(len(x), *x.shape[2:]))
