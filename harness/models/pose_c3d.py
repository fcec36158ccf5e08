"""PoseConv3D (Duan et al., 2022): poses drawn as heatmap volumes, into a SlowOnly 3D network.

A volume is (N, T, H · W, C), so that the layers of the graph networks serve here too.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness import ops
from harness.catalogue import HEATMAP_FRAMES, HEATMAP_SIDE
from harness.config import Model
from harness.models.layers import (
    Convolution,
    DropPath,
    Norm,
    NormKind,
    feature_dtype,
    norm_kind,
)
from harness.task import Task

SIGMA, MARGIN = 0.6, 1.25  # pixels; the picture's side over that of the box around everyone
FAINTEST = 30  # as −log. Smaller values would be denormal, and slow.
STAGES = ((4, 1, 1), (6, 3, 1), (3, 3, 2))  # blocks, frames in their first kernel, temporal stride


class Heatmaps(nn.Module):
    """Eq. 1 and 2: a Gaussian around each joint, or around the limb to its parent. All people share a picture."""

    parents: Tensor

    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        self.side, self.limbs, self.planar = (
            settings.image_size or HEATMAP_SIDE,
            settings.heatmaps == "limb",
            task.planar,
        )
        self.axes = list(task.layout.front_view(task.planar))
        self.register_buffer("parents", torch.tensor(task.layout.parents()), persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        """(N, M, C, T, V) to (N, T, side², V)."""
        seen = (clips != 0).any(dim=2, keepdim=True)
        points = torch.stack([clips[:, :, axis] for axis in self.axes], dim=2)
        low = torch.where(seen, points, 1e9).amin(dim=(1, 3, 4), keepdim=True)
        high = torch.where(seen, points, -1e9).amax(dim=(1, 3, 4), keepdim=True)
        box = (high - low).amax(dim=2, keepdim=True).clamp(min=1e-6) * MARGIN
        pixels = torch.where(seen, (points - (low + high) / 2) / box * self.side + (self.side - 1) / 2, 0)
        confidence = (clips[:, :, 2:] if self.planar else seen.to(clips.dtype))[:, :, 0]
        volume = self._person(pixels[:, 0], confidence[:, 0])
        for person in range(1, clips.shape[1]):
            volume = volume.maximum(self._person(pixels[:, person], confidence[:, person]))
        return volume.flatten(2, 3)

    def _person(self, pixels: Tensor, confidence: Tensor) -> Tensor:
        """(N, 2, T, V) and (N, T, V) to (N, T, side, side, V)."""
        grid = torch.arange(self.side, device=pixels.device)[:, None]
        (x, y), confidence = pixels[:, :, :, None, None].unbind(dim=1), confidence[:, :, None, None]
        across, up = grid - x, grid[:, None] - y
        if not self.limbs:
            return confidence * _gaussian(across.square()) * _gaussian(up.square())
        dx, dy = x.index_select(4, self.parents) - x, y.index_select(4, self.parents) - y
        squared_length = (dx.square() + dy.square()).clamp(min=1e-6)
        along = (across * (dx / squared_length) + up * (dy / squared_length)).clamp(0, 1)
        distance = (across - along * dx).square() + (up - along * dy).square()
        return confidence.minimum(confidence.index_select(4, self.parents)) * _gaussian(distance)


def _gaussian(squared_distance: Tensor) -> Tensor:
    return (squared_distance / (-2 * SIGMA**2)).clamp(min=-FAINTEST).exp()


def _as_pictures(x: Tensor) -> Tensor:
    """(N · T, H, W, C)."""
    return x.flatten(0, 1).unflatten(1, (math.isqrt(x.shape[2]), -1))


def _as_volume(pictures: Tensor, frames: int) -> Tensor:
    return pictures.flatten(1, 2).unflatten(0, (-1, frames))


class Bottleneck(nn.Module):
    """A kernel over time, a 3×3 one over the picture, and a 1×1 one. A stage's first block halves the picture."""

    def __init__(self, inputs: int, planes: int, taps: int, stride: int | None, norm: NormKind) -> None:
        super().__init__()
        self.stride = stride  # over time; None in the later blocks of a stage
        self.temporal = Convolution(inputs, planes, (taps, 1), (stride or 1, 1))
        self.spatial = Convolution(planes, planes, (3, 3), (2, 2) if stride else (1, 1))
        self.expand = Convolution(planes, 4 * planes, (1, 1))
        self.norms = nn.ModuleList([Norm(norm, planes), Norm(norm, planes), Norm(norm, 4 * planes, gain=0)])
        self.skip = nn.Sequential(Convolution(inputs, 4 * planes, (1, 1)), Norm(norm, 4 * planes)) if stride else None

    def forward(self, x: Tensor, keep: Tensor | None) -> Tensor:
        y = self.norms[0](self.temporal(x), relu=True)
        y = self.norms[1](_as_volume(self.spatial(_as_pictures(y)), y.shape[1]), relu=True)
        if self.skip:
            x = self.skip(_as_volume(_as_pictures(x[:, :: self.stride])[:, ::2, ::2], y.shape[1]))
        return self.norms[2](self.expand(y), scale=keep, add=x, relu=True)


class PoseC3d(nn.Module):
    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        planes, norm = settings.width // 2, norm_kind(settings)
        self.heatmaps = Heatmaps(settings, task)
        self.stem, self.stem_norm = Convolution(len(task.layout.joints), planes, (7, 7)), Norm(norm, planes)
        self.blocks, inputs = nn.ModuleList(), planes
        for stage, (blocks, taps, stride) in enumerate(STAGES):
            for block in range(blocks):
                self.blocks.append(Bottleneck(inputs, planes << stage, taps, None if block else stride, norm))
                inputs = 4 * planes << stage
        self.drop_path = DropPath(settings.drop_path, len(self.blocks))
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(inputs, len(task.classes)))

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        dtype, device, frames = feature_dtype(clips), clips.device, min(HEATMAP_FRAMES, clips.shape[3])
        with torch.autocast(device.type, enabled=False):
            evenly = torch.arange(frames, device=device) * (clips.shape[3] - 1) // (frames - 1)
            x = _as_pictures(self.heatmaps(clips.index_select(3, evenly)).to(dtype))
            x = _as_pictures(self.stem_norm(_as_volume(self.stem(x), frames), relu=True))
            x = _as_volume(F.max_pool2d(x.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1), frames)
            keeps = self.drop_path(torch.arange(clips.shape[0], device=device), clips.shape[0])
            for block, keep in zip(self.blocks, keeps, strict=True):
                x = block(x, keep)
            return self.head(ops.temporal_mean(x).mean(dim=1))
