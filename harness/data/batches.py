"""Batches straight from the memory-mapped store. Their order and augmentation follow from seed and epoch."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.config import Recipe, Train
from harness.data.cache import Decoded
from harness.features import Draws, Features

Rows = NDArray[np.int64]

POINTS_AT_ONCE = 2**22  # that a GPU preprocesses together: 50 MB for each intermediate tensor


class Batch(NamedTuple):
    clips: Tensor  # (N, M, C, T, V)
    present: Tensor  # which of the N × M slots hold a body
    labels: Tensor


def draw_epoch(
    train: Train, rows: Rows, weights: NDArray[np.float64] | None, epoch: int
) -> tuple[Rows, NDArray[np.float32]]:
    """Draw an epoch's order of clips, and a row of random numbers for the augmentation of each."""
    random = np.random.default_rng([train.seed, epoch])
    if weights is None:
        order = random.permutation(rows)
    else:
        chances = weights / weights.sum()
        order = random.choice(rows, len(rows), p=chances)
    # In this order, so that a seed's draws of one kind do not depend on how many kinds follow it.
    first = random.random((len(order), 3), np.float32)
    draws = np.hstack([first, random.random((len(Draws._fields) - 3, len(order)), np.float32).T])
    return order, draws


class Batches:
    def __init__(self, store: Decoded, recipe: Recipe, device: torch.device, resident: bool = False) -> None:
        """With `resident`, all coordinates are copied to the device once, instead of a batch at a time."""
        self.train, self.device = recipe.train, device
        self.task = store.task()
        self.features = Features(self.task, recipe, device)
        self.points = torch.from_numpy(store.poses).to(device if resident else "cpu")
        self.labels, self.bodies, self.frames = (
            store.column(name).astype(np.int64) for name in ("label", "bodies", "frames")
        )
        self.starts = np.cumsum(self.bodies * self.frames) - self.bodies * self.frames
        self.slots = self.task.bodies

    def groups(self, rows: Rows, weights: NDArray[np.float64] | None, epoch: int) -> Iterator[list[Batch]]:
        """The batches of each optimiser step. With `weights`, clips are drawn with replacement."""
        order, draws = draw_epoch(self.train, rows, weights, epoch)
        steps = self.train.steps_per_epoch(len(order))
        used = steps * self.train.batch_size * self.train.accumulate
        batches = self._batches(order[:used], draws[:used])
        for _ in range(steps):
            yield list(itertools.islice(batches, self.train.accumulate))

    def in_order(self, rows: Rows) -> Iterator[Batch]:
        """Without augmentation."""
        return self._batches(rows, None)

    def _batches(self, rows: Rows, draws: NDArray[np.float32] | None) -> Iterator[Batch]:
        """Preprocessing is a hundred small kernels, so a GPU does it for many batches at once."""
        size = chunk = self.train.batch_size
        if self.device.type != "cpu":
            longest = max(int(self.frames.max()), self.features.data.frames)
            points_per_batch = size * self.slots * longest * self.points.shape[1]
            chunk *= max(1, POINTS_AT_ONCE // points_per_batch)
        for start in range(0, len(rows), chunk):
            these = slice(start, start + chunk)
            yield from self._load(rows[these], None if draws is None else draws[these], size)

    def load(self, rows: Rows, draws: NDArray[np.float32] | None = None) -> Batch:
        """These clips as one batch."""
        [batch] = self._load(rows, draws, len(rows))
        return batch

    def _load(self, rows: Rows, draws: NDArray[np.float32] | None, size: int) -> list[Batch]:
        augmentation = None if draws is None else Draws(*self._send(draws).unbind(dim=1))
        clips = self.features(self._padded(rows), self._send(self.frames[rows]), augmentation)
        labels = self._send(self.labels[rows])

        occupied = np.flatnonzero(np.arange(self.slots) < self.bodies[rows, None])
        batch_of_body, slot_in_batch = np.divmod(occupied, size * self.slots)
        present = self._send(slot_in_batch).split(np.bincount(batch_of_body).tolist())
        return [Batch(*parts) for parts in zip(clips.split(size), present, labels.split(size), strict=True)]

    def _padded(self, rows: Rows) -> Tensor:
        """Raw coordinates (N, M, longest, V, C) on the device, with NaN for padding."""
        bodies = self.bodies[rows, None, None]
        frames = self.frames[rows, None, None]
        slot, frame = np.ogrid[: self.slots, : frames.max()]
        exists = (slot < bodies) & (frame < frames)
        wanted = (self.starts[rows, None, None] + slot * frames + frame)[exists]
        if self.points.is_cpu:
            poses = self._send(self.points.index_select(0, torch.from_numpy(wanted)))
        else:
            poses = self.points.index_select(0, self._send(wanted))
        padded = poses.new_full((exists.size, *poses.shape[1:]), torch.nan)
        padded.index_copy_(0, self._send(np.flatnonzero(exists)), poses)
        return padded.unflatten(0, exists.shape)

    def raw(self, rows: Rows) -> Iterator[NDArray[np.float32]]:
        """Each clip's coordinates (people, frames, V, C) as the store has them."""
        for row in rows:
            people = self.bodies[row]
            frames = self.frames[row]
            start = self.starts[row]
            yield self.points[start : start + people * frames].unflatten(0, (people, frames)).cpu().numpy()

    def typical_pose(self, rows: Rows) -> NDArray[np.float32]:
        """(V, C): of the first person halfway through these clips, the whole pose that is nearest to the others."""
        poses = self.points[torch.from_numpy(self.starts[rows] + self.frames[rows] // 2)].cpu()
        seen = poses[..., 0].isfinite().sum(dim=1)
        centred = (poses - poses.nanmean(dim=1, keepdim=True)).nan_to_num().flatten(1)
        remoteness = torch.cdist(centred, centred).sum(dim=1).masked_fill(seen < seen.max(), torch.inf)
        return poses[remoteness.argmin()].numpy()

    def _send(self, array: Tensor | NDArray[np.generic]) -> Tensor:
        """From pinned memory, a copy to a GPU does not wait for the work queued there."""
        tensor = torch.as_tensor(array)
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)
