"""From raw coordinates to a network's input, in batched torch, for training, inference and export alike.

Until the last step, tensors are (N, M, T, V, C) and an absent joint is NaN. Arithmetic then keeps
it absent: the bone to a missing joint, or the velocity across a missing frame, is NaN too.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.config import Recipe
from harness.features import official, steps
from harness.task import Task


class Draws(NamedTuple):
    """The augmentation of each clip, as uniform random numbers in [0, 1) of shape (N,)."""

    scale: Tensor
    angle: Tensor
    window: Tensor
    angle_x: Tensor
    angle_y: Tensor
    angle_z: Tensor
    mirror: Tensor
    swap: Tensor
    crop_length: Tensor
    crop_start: Tensor
    warp: Tensor


class Features:
    def __init__(self, task: Task, recipe: Recipe, device: torch.device) -> None:
        layout, self.data, self.augment, self.planar = task.layout, recipe.data, recipe.augment, task.planar
        self.normalise = task.normalisation(recipe)
        self.centre = layout.index(layout.centre)
        self.up = "xyz".index(task.layout_after(recipe).up[-1])
        self.drawn = recipe.model.name == "pose_c3d"  # which makes limbs of the joints itself
        graph = layout.joined(task.bodies) if recipe.model.people == "together" else layout
        self.parents = torch.tensor(graph.parents(), device=device)
        self.mirrored = torch.tensor(layout.mirrored(), device=device)
        # Made here, since copying a constant to a GPU waits for all the work that is queued there.
        self.torso = torch.tensor(layout.torso() or [], dtype=torch.int64, device=device)
        self.onto_plane = torch.tensor([1.0, 1, 0], device=device)
        self.flip = torch.tensor([1.0, -1, 1] if self.up == 0 else [-1.0, 1, 1], device=device)

    def __call__(self, raw: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        """Clips (N, M, longest, V, C) of the given lengths to (N, M, C, T, V), augmented if `draws` is given."""
        ticks = torch.arange(self.data.frames, device=raw.device).expand(raw.shape[0], -1)
        if draws is not None:
            ticks = self._retimed(ticks, draws)
            raw = steps.swap_people(raw, draws.swap < self.augment.swap) if self.augment.swap else raw
        if self.data.preprocessing == "harness":
            x, confidence = self._sampled(raw, ticks * (lengths[:, None] - 1) / (self.data.frames - 1))
        else:
            x, confidence = official.sampled(raw, lengths, ticks, self.data.preprocessing), None
        if draws is not None:
            x, confidence = self._augmented(x, confidence, draws)
        stream = "joint" if self.drawn else self.data.stream
        x = steps.to_stream(x + 1 if self.drawn else x, stream, self.parents)  # at 0, the centre would count as missing
        if confidence is not None:
            x = torch.cat([x[..., :2], steps.confidence_of_stream(confidence, stream, self.parents)], dim=-1)
        return torch.where(x.isnan(), 0, x).permute(0, 1, 4, 2, 3)

    def _retimed(self, ticks: Tensor, draws: Draws) -> Tensor:
        augment, last = self.augment, self.data.frames - 1
        ticks = steps.window(ticks, augment.window, draws.window)
        if augment.warp:
            ticks = steps.warp(ticks, last, (2 * draws.warp - 1) * augment.warp)
        if augment.crop < 1:
            ticks = steps.crop(ticks, last, 1 - (1 - augment.crop) * draws.crop_length, draws.crop_start)
        return ticks

    def _sampled(self, raw: Tensor, positions: Tensor) -> tuple[Tensor, Tensor | None]:
        """2D data gives up its confidence here, and goes on as 3D data in the plane z = 0."""
        x, confidence = steps.resample(raw, positions), None
        origin = steps.origin(raw, self.centre)[:, None, None, None]
        if self.planar:
            x, confidence = (x - origin) * self.onto_plane, x[..., 2:]
        else:
            x = x - origin
        if self.normalise == "view":
            x = steps.to_body_frame(x, self.torso)
        if self.normalise != "none":
            x = x / steps.size(x)
        return x, confidence

    def _augmented(self, x: Tensor, confidence: Tensor | None, draws: Draws) -> tuple[Tensor, Tensor | None]:
        augment = self.augment
        if augment.mirror:
            chosen = (draws.mirror < augment.mirror).view(-1, 1, 1, 1, 1)
            x = torch.where(chosen, x.index_select(3, self.mirrored) * self.flip, x)
            if confidence is not None:
                confidence = torch.where(chosen, confidence.index_select(3, self.mirrored), confidence)
        x = steps.rotate(x, 2 if self.planar else self.up, (2 * draws.angle - 1) * augment.rotate)
        limits = (augment.rotate_x, augment.rotate_y, augment.rotate_z)
        for axis, draw in enumerate((draws.angle_x, draws.angle_y, draws.angle_z)):
            if limits[axis]:
                x = steps.rotate(x, axis, (2 * draw - 1) * limits[axis])
        low, high = augment.scale
        return x * (low + (high - low) * draws.scale).view(-1, 1, 1, 1, 1), confidence
