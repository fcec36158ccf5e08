"""The temporal convolutions of the graph networks."""

import torch
from torch import Tensor, nn

from harness import ops
from harness.models.layers import Convolution, Norm, NormKind, Pointwise, kaiming
from harness.ops.constants import DILATIONS, TAPS


class WideTemporalUnit(nn.Module):
    """ST-GCN's: one convolution over nine frames."""

    def __init__(self, channels: int, stride: int, norm: NormKind, gain: float = 1) -> None:
        super().__init__()
        self.convolve = Convolution(channels, channels, (9, 1), (stride, 1))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.norm = Norm(norm, channels, gain=gain)

    def forward(self, x: Tensor, keep: Tensor | None, skip: Tensor | None) -> Tensor:
        return self.norm(self.convolve(x), self.bias, scale=keep, add=skip, relu=True)


class TemporalUnit(nn.Module):
    """CTR-GCN's: two dilated convolutions, a max-pool and a plain projection, each giving a quarter of the channels.

    All four open with a 1×1 layer and close with a norm, and the first three have a norm and a ReLU after
    the 1×1. Each of those steps runs once, for the branches together.
    """

    pool_bias: Tensor

    def __init__(self, channels: int, stride: int, norm: NormKind, gain: float = 1) -> None:
        super().__init__()
        quarter = channels // 4
        self.stride = stride
        self.reduce = Pointwise(channels, quarter, stack=4)
        self.reduce_norm = Norm(norm, quarter, stack=3, jitter=0.02)
        self.kernels = kaiming(len(DILATIONS), quarter, quarter, TAPS, fan_out=quarter * TAPS)
        self.kernel_biases = nn.Parameter(torch.zeros(len(DILATIONS), quarter))
        self.register_buffer("pool_bias", torch.zeros(quarter), persistent=False)  # the max-pool has none
        self.norm = Norm(norm, quarter, stack=4, gain=gain, jitter=0.02 * gain)

    def forward(self, x: Tensor, keep: Tensor | None, skip: Tensor | None, extra: Tensor | None = None) -> Tensor:
        """ReLU(keep · temporal(x (1 + extra)) + skip), from (B, T, V, C) to (B, T / stride, V, C).

        `extra` (B, V) is MJA's. Scaling a joint commutes with the 1×1 layer, and there it needs no pass of its own.
        """
        opening_bias, plain_bias = self.reduce.bias.split(len(self.reduce_norm.bias))
        closing_bias = torch.cat([self.kernel_biases.flatten(), self.pool_bias, plain_bias])
        reduced = self.reduce.unbiased(x)
        joined = ops.temporal_branches(reduced, opening_bias, self.reduce_norm.state, self.kernels, self.stride, extra)
        return self.norm(joined, closing_bias, scale=keep, add=skip, relu=True)
