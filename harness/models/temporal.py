"""CTR-GCN's four-branch temporal convolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.models.layers import Norm, NormKind, Pointwise, kaiming

KERNEL = 5
DILATIONS = (1, 2)


class TemporalUnit(nn.Module):
    """Two dilated convolutions, a max-pool and a plain projection, each giving a quarter of the channels.

    The first three branches open alike, with a 1×1 layer, a norm and a ReLU, so they do it together.
    All four close with a norm, which runs once, after they are joined.
    """

    def __init__(self, channels: int, stride: int, norm: NormKind) -> None:
        super().__init__()
        quarter = channels // 4
        self.stride = stride
        self.reduce = Pointwise(channels, quarter, stack=3)
        self.reduce_norm = Norm(norm, quarter, stack=3, jitter=0.02)
        self.kernels = kaiming(len(DILATIONS), quarter, quarter, KERNEL, fan_out=quarter * KERNEL)
        self.kernel_biases = nn.Parameter(torch.zeros(len(DILATIONS), quarter))
        self.project = Pointwise(channels, quarter)
        self.norm = Norm(norm, quarter, stack=4, jitter=0.02)

    def forward(self, x: Tensor, keep: Tensor | None, skip: Tensor | None) -> Tensor:
        """ReLU(keep · temporal(x) + skip), from (B, T, V, C) to (B, T / stride, V, C)."""
        *convolved, pooled = self.reduce_norm(self.reduce(x), relu=True).permute(0, 3, 1, 2).chunk(3, dim=1)
        kernels, biases, stride = self.kernels.to(x.dtype), self.kernel_biases.to(x.dtype), (self.stride, 1)
        branches = [
            F.conv2d(y, kernel[..., None], bias, stride, (dilation * (KERNEL // 2), 0), (dilation, 1))
            for y, kernel, bias, dilation in zip(convolved, kernels, biases, DILATIONS, strict=True)
        ]
        branches.append(F.max_pool2d(pooled, (3, 1), stride, (1, 0)))
        projected = self.project(x[:, :: self.stride])
        joined = torch.cat([*(y.permute(0, 2, 3, 1) for y in branches), projected], dim=-1)
        return self.norm(joined, scale=keep, add=skip, relu=True)
