"""The steps of preprocessing, on clips (N, M, T, V, C) in which an absent joint is NaN."""

import math

import torch
from torch import Tensor

from harness.config import Stream

TINY = 1e-12


def origin(raw: Tensor, joint: int) -> Tensor:
    """(N, C): where the first person's centre joint is first seen. Failing that, their mean position."""
    track = raw[:, 0, :, joint]
    first = track[..., 0].isfinite().int().argmax(dim=1)
    seen = track[torch.arange(raw.shape[0], device=raw.device), first]
    return torch.where(seen.isfinite(), seen, mean_of_seen(raw[:, 0], (1, 2))[:, 0, 0])


def window(ticks: Tensor, share: float, draw: Tensor) -> Tensor:
    """Keep a random run of `share` of the ticks (N, T), and repeat its last one to fill the length."""
    frames = ticks.shape[1]
    kept = max(1, math.floor(share * frames + 1e-9))
    start = (draw * (frames - kept + 1)).long().clamp(max=frames - kept)
    return start[:, None] + ticks.clamp(max=kept - 1)


def warp(ticks: Tensor, last: int, lead: Tensor) -> Tensor:
    """Bend time, so that each clip begins at 1 + `lead` (N,) times its speed and ends at 1 − `lead`."""
    return (ticks + lead[:, None] * ticks * (last - ticks) / last).clamp(0, last)


def crop(ticks: Tensor, last: int, share: Tensor, draw: Tensor) -> Tensor:
    """Spread the ticks over a random run of `share` (N,) of each clip."""
    return (share[:, None] * ticks + (draw * (1 - share) * last)[:, None]).clamp(max=last)


def swap_people(raw: Tensor, chosen: Tensor) -> Tensor:
    """The first two people change places in the chosen clips (N,), where there is a second."""
    chosen = chosen & raw[:, 1:2].isfinite().flatten(1).any(dim=1)
    return torch.where(chosen.view(-1, 1, 1, 1, 1), torch.cat([raw[:, :2].flip(1), raw[:, 2:]], dim=1), raw)


def resample(raw: Tensor, positions: Tensor) -> Tensor:
    """Interpolate linearly at fractional frames (N, T). Beside a gap, take the nearer frame as it is."""
    clips = torch.arange(raw.shape[0], device=raw.device)[:, None]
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
        x = x - _at_parents(x, parents)
    if stream.endswith("_vel"):
        x = _next_frames(x) - x
    return x


def confidence_of_stream(confidence: Tensor, stream: Stream, parents: Tensor) -> Tensor:
    """Where coordinates are subtracted, their confidences are averaged."""
    if stream.startswith("bone"):
        confidence = (confidence + _at_parents(confidence, parents)) / 2
    if stream.endswith("_vel"):
        confidence = (confidence + _next_frames(confidence)) / 2
    return confidence


def _at_parents(x: Tensor, parents: Tensor) -> Tensor:
    """`parents` covers one person's joints, or all people's in one graph."""
    if len(parents) == x.shape[3]:
        return x.index_select(3, parents)
    return x.transpose(1, 2).flatten(2, 3).index_select(2, parents).unflatten(2, (x.shape[1], -1)).transpose(1, 2)


def _next_frames(x: Tensor) -> Tensor:
    return torch.cat([x[:, :, 1:], x[:, :, -1:]], dim=2)


def size(x: Tensor) -> Tensor:
    """(N, 1, 1, 1, 1): the root mean square distance of a joint from the middle of its own pose."""
    spread = mean_of_seen((x - mean_of_seen(x, (3,))).square().sum(dim=-1, keepdim=True), (1, 2, 3)).sqrt()
    return torch.where(spread > TINY, spread, 1)


def to_body_frame(x: Tensor, torso: Tensor) -> Tensor:
    """Turn each clip so that its first person's mean pose has x from right to left shoulder, and y up the spine.

    After Shahroudy et al. (2016). A clip whose torso is never seen stays as it is.
    """
    left, right, left_hip, right_hip = mean_of_seen(x[:, 0].index_select(2, torso), (1,))[:, 0].unbind(dim=1)
    across = _unit(left - right)
    spine = left + right - left_hip - right_hip
    up = _unit(spine - (spine * across).sum(dim=-1, keepdim=True) * across)
    axes = torch.stack([across, up, torch.linalg.cross(across, up)], dim=-1)
    axes = torch.where(axes.isnan().flatten(1).any(dim=1)[:, None, None], torch.eye(3, device=x.device), axes)
    return (x[..., None] * axes[:, None, None, None]).sum(dim=-2)


def _unit(vector: Tensor) -> Tensor:
    return vector / vector.square().sum(dim=-1, keepdim=True).sqrt()


def mean_of_seen(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """`nanmean` that keeps its dimensions, in operators that ONNX has."""
    seen = ~x.isnan()
    return torch.where(seen, x, 0).sum(dims, keepdim=True) / seen.to(x.dtype).sum(dims, keepdim=True)
