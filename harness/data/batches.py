"""Batches straight from the memory-mapped store. Their order and augmentation follow from seed and epoch."""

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
        size, group = self.train.batch_size, min(len(order), self.train.batch_size * self.train.accumulate)
        for step in range(self.train.steps_per_epoch(len(order))):
            starts = range(step * group, (step + 1) * group, size)
            yield [self.load(order[at : at + size], draws[at : at + size]) for at in starts]

    def in_order(self, rows: Rows) -> Iterator[Batch]:
        """Without augmentation."""
        size = self.train.batch_size
        return (self.load(rows[at : at + size]) for at in range(0, len(rows), size))

    def load(self, rows: Rows, draws: NDArray[np.float32] | None = None) -> Batch:
        bodies, frames = self.bodies[rows, None, None], self.frames[rows, None, None]
        slot, frame = np.ogrid[: self.slots, : frames.max()]
        exists = (slot < bodies) & (frame < frames)  # (N, M, longest)
        poses = np.where(exists, self.starts[rows, None, None] + slot * frames + frame, 0)
        if self.points.is_cpu:
            raw = self._send(self.points.index_select(0, torch.from_numpy(poses.ravel())))
        else:
            raw = self.points.index_select(0, self._send(poses.ravel()))
        raw = raw.unflatten(0, poses.shape).masked_fill_(self._send(~exists[..., None, None]), torch.nan)
        augmentation = None if draws is None else Draws(*self._send(draws).unbind(dim=1))
        clips = self.features(raw, self._send(frames.ravel()), augmentation)
        return Batch(clips, self._send(np.flatnonzero(exists[:, :, 0])), self._send(self.labels[rows]))

    def raw(self, rows: Rows) -> Iterator[NDArray[np.float32]]:
        """Each clip's coordinates as the store has them."""
        ends = self.starts + self.bodies * self.frames
        return (self.points[self.starts[row] : ends[row]].cpu().numpy() for row in rows)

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
