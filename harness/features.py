"""From raw coordinates to a network's input, in batched torch, for training and inference alike.

Until the last step, tensors are (N, M, T, V, C) and an absent joint is NaN. Arithmetic then keeps
it absent: the bone to a missing joint, or the velocity across a missing frame, is NaN too.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from harness.config import Augment, Data, Stream
from harness.skeleton import Layout


class Draws(NamedTuple):
    """The augmentation of each clip, as uniform random numbers in [0, 1) of shape (N,)."""

    scale: Tensor
    angle: Tensor
    window: Tensor


class Features:
    def __init__(self, layout: Layout, data: Data, augment: Augment, device: torch.device) -> None:
        self.frames, self.stream, self.augment = data.frames, data.stream, augment
        self.centre = layout.index(layout.centre)
        self.up = "xyz".index(layout.up)
        self.parents = torch.tensor(layout.parents(), device=device)

    def __call__(self, raw: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        """Clips (N, M, longest, V, C) of the given lengths to (N, M, C, T, V), augmented if `draws` is given."""
        ticks = torch.arange(self.frames, device=raw.device).expand(len(raw), -1)
        if draws is not None:
            ticks = window(ticks, self.augment.window, draws.window)
        x = resample(raw, ticks * (lengths[:, None] - 1) / (self.frames - 1))
        x = x - origin(raw, self.centre)[:, None, None, None]
        if draws is not None:
            low, high = self.augment.scale
            x = rotate(x, self.up, (2 * draws.angle - 1) * self.augment.rotate)
            x = x * (low + (high - low) * draws.scale).view(-1, 1, 1, 1, 1)
        return to_stream(x, self.stream, self.parents).nan_to_num(0.0).permute(0, 1, 4, 2, 3)


def origin(raw: Tensor, joint: int) -> Tensor:
    """(N, C): where the first person's centre joint is first seen. Failing that, their mean position."""
    track = raw[:, 0, :, joint]
    first = track[..., 0].isfinite().byte().argmax(dim=1)
    seen = track[torch.arange(len(raw), device=raw.device), first]
    return torch.where(seen.isfinite(), seen, raw[:, 0].nanmean(dim=(1, 2)))


def window(ticks: Tensor, share: float, draw: Tensor) -> Tensor:
    """Keep a random run of `share` of the ticks (N, T), and repeat its last one to fill the length."""
    frames = ticks.shape[1]
    kept = max(1, math.floor(share * frames + 1e-9))
    start = (draw * (frames - kept + 1)).long().clamp(max=frames - kept)
    return start[:, None] + ticks.clamp(max=kept - 1)


def resample(raw: Tensor, positions: Tensor) -> Tensor:
    """Interpolate linearly at fractional frames (N, T). Beside a gap, take the nearer frame as it is."""
    clips = torch.arange(len(raw), device=raw.device)[:, None]
    before, after = (raw[clips, :, frame.long()] for frame in (positions.floor(), positions.ceil()))
    weight = positions.frac()[:, :, None, None, None]
    blend = before.lerp(after, weight)
    return torch.where(blend.isnan(), torch.where(weight < 0.5, before, after), blend).transpose(1, 2)


def rotate(x: Tensor, axis: int, angle: Tensor) -> Tensor:
    """Turn each clip by its angle (N,) about a coordinate axis."""
    cos, sin = angle.cos().view(-1, 1, 1, 1), angle.sin().view(-1, 1, 1, 1)
    channels = list(x.unbind(dim=-1))
    i, j = (axis + 1) % 3, (axis + 2) % 3
    channels[i], channels[j] = cos * channels[i] - sin * channels[j], sin * channels[i] + cos * channels[j]
    return torch.stack(channels, dim=-1)


def to_stream(x: Tensor, stream: Stream, parents: Tensor) -> Tensor:
    """A bone is a joint minus its parent. A velocity is the forward difference, and zero in the last frame."""
    if stream.startswith("bone"):
        x = x - x.index_select(3, parents)
    if stream.endswith("_vel"):
        x = x.diff(dim=2, append=x[:, :, -1:])
    return x
