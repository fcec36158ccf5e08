"""Follows people from frame to frame, for pose estimators that list them in no stable order."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from harness.readers.base import PIECE, Piece, Points
from harness.readers.own import MAX_PEOPLE

REACH = 0.5  # of a pose's size: how far it may be from where that person was last seen, and still be them
REACH_PER_FRAME = 0.1  # added for each frame in which they were not seen
PATIENCE = 15  # frames, after which a slot whose person has not been seen is free for someone else


class Matcher:
    def __init__(self) -> None:
        self._last: list[Points] = []  # each slot's latest sight of each joint
        self._seen: list[int] = []

    def slots(self, frame: int, poses: Points) -> list[int]:
        """For poses (people, joints, 3). The nearest pairs are matched first."""
        slots = [-1] * len(poses)
        if self._last and len(poses):
            last = np.stack(self._last)[..., :2]
            gaps = np.hypot(*np.moveaxis(poses[:, None, :, :2] - last, -1, 0))
            shared = np.isfinite(gaps).sum(axis=2)
            distances = np.where(shared, np.nansum(gaps, axis=2) / shared.clip(min=1), np.inf)
            sizes = (np.fmax.reduce(last, axis=1) - np.fmin.reduce(last, axis=1)).max(axis=1)
            reach = sizes * (REACH + REACH_PER_FRAME * np.minimum(frame - np.array(self._seen) - 1, PATIENCE))
            if len(poses) == 1 == len(last):  # with nobody to mistake them for, a jump is still the same person
                reach, distances = reach * 0 + 1, distances.clip(max=0)
            for pose, slot in sorted(np.argwhere(distances <= reach).tolist(), key=lambda pair: distances[*pair]):
                if slots[pose] < 0 and slot not in slots:
                    slots[pose] = slot
                    np.copyto(self._last[slot], poses[pose], where=~np.isnan(poses[pose]))
        for pose in (pose for pose, slot in enumerate(slots) if slot < 0):
            idle = [slot for slot in np.argsort(self._seen, kind="stable").tolist() if slot not in slots]
            if idle and (frame - self._seen[idle[0]] > PATIENCE or len(self._last) == MAX_PEOPLE):
                slots[pose], self._last[idle[0]] = idle[0], poses[pose].copy()
            else:
                slots[pose] = len(self._last)
                self._last.append(poses[pose].copy())
                self._seen.append(frame)
        for slot in slots:
            self._seen[slot] = frame
        return slots


def matched(frames: Iterable[tuple[int, Points]], joints: int) -> Iterator[Piece]:
    """From each frame's number and poses, in order of time. Newcomers take slots by confidence."""
    matcher, frames = Matcher(), iter(frames)
    while batch := list(itertools.islice(frames, PIECE)):
        placed = []
        for number, poses in batch:
            confidence = np.nansum(poses[..., 2], axis=1)
            poses = poses[np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence)]]
            placed.append((matcher.slots(number, poses), poses))
        people = 1 + max(max(slots, default=0) for slots, _ in placed)
        points = np.full((people, len(batch), joints, 3), np.nan, np.float32)
        for at, (slots, poses) in enumerate(placed):
            points[slots, at] = poses
        yield Piece(np.array([number for number, _ in batch]), points)
