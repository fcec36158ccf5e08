"""Batches straight from the memory-mapped store. Their order and augmentation follow from seed and epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.config import Recipe
from harness.data.cache import mapped_points
from harness.data.store import Store
from harness.features import Draws, Features

Rows = NDArray[np.int64]


class Batch(NamedTuple):
    clips: Tensor  # (N, M, C, T, V)
    present: Tensor  # which of the N × M slots hold a body
    labels: Tensor


class Batches:
    def __init__(self, store: Store, recipe: Recipe, device: torch.device) -> None:
        self.train, self.device = recipe.train, device
        self.features = Features(store.manifest.layout, recipe.data, recipe.augment, device)
        self.points = mapped_points(store)
        self.labels, self.bodies, self.frames = (
            store.column(name).astype(np.int64) for name in ("label", "bodies", "frames")
        )
        self.starts = np.cumsum(self.bodies * self.frames) - self.bodies * self.frames
        self.slots = int(self.bodies.max())

    def groups(self, rows: Rows, weights: NDArray[np.float64] | None, epoch: int) -> Iterator[list[Batch]]:
        """The batches of each optimiser step. With `weights`, clips are drawn with replacement."""
        random = np.random.default_rng([self.train.seed, epoch])
        if weights is None:
            order = random.permutation(rows)
        else:
            order = random.choice(rows, len(rows), p=weights / weights.sum())
        draws = random.random((len(order), len(Draws._fields)), np.float32)
        size, group = self.train.batch_size, min(len(order), self.train.batch_size * self.train.accumulate)
        for step in range(self.train.steps_per_epoch(len(order))):
            starts = range(step * group, (step + 1) * group, size)
            yield [self.load(order[at : at + size], draws[at : at + size]) for at in starts]

    def in_order(self, rows: Rows) -> Iterator[Batch]:
        """Without augmentation."""
        size = self.train.batch_size
        return (self.load(rows[at : at + size]) for at in range(0, len(rows), size))

    def load(self, rows: Rows, draws: NDArray[np.float32] | None = None) -> Batch:
        bodies, frames = self.bodies[rows], self.frames[rows]
        raw = np.full((len(rows), self.slots, frames.max(), *self.points.shape[1:]), np.nan, np.float32)
        for clip, start, count, length in zip(raw, self.starts[rows], bodies, frames, strict=True):
            poses = self.points[start : start + count * length]
            clip[:count, :length] = poses.reshape(count, length, *poses.shape[1:])
        augmentation = None if draws is None else Draws(*self._send(draws).unbind(dim=1))
        clips = self.features(self._send(raw), self._send(frames), augmentation)
        present = np.flatnonzero(np.arange(self.slots) < bodies[:, None])
        return Batch(clips, self._send(present), self._send(self.labels[rows]))

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
