"""The field's cleaning of Kinect tracks (CTR-GCN's, after SGN): drop ghosts, and fill two slots by motion."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Points

SLOTS = 2
SHORT_TRACK = 11  # frames
WIDEST_FRAME = 0.8  # x extent over y extent
NOISY_SHARE = 0.69754


class Track(NamedTuple):
    """One body id. Its frames keep their true numbers, so a gap does not shift it against the other."""

    frames: NDArray[np.int64]
    points: Points  # (frames, joints, 3)

    def noisy(self) -> NDArray[np.bool_]:
        x, y = self.points[..., 0], self.points[..., 1]
        width, height = (np.fmax.reduce(axis, axis=1) - np.fmin.reduce(axis, axis=1) for axis in (x, y))
        return width > WIDEST_FRAME * height

    def motion(self) -> float:
        clean = self.points[~self.noisy()]
        return min(_spread(self.points), _spread(clean)) if len(clean) > 0 else _spread(self.points)


def _spread(points: Points) -> float:
    coordinates = np.ascontiguousarray(points.reshape(-1, 3).T)
    return float(np.nanvar(coordinates, axis=1).sum())


def choose_actors(tracks: list[Track]) -> Points:
    """(2, frames, joints, 3), with NaN where a slot is empty."""
    if not tracks:
        return np.empty((0, 0, 0, 3), np.float32)
    tracks = _drop_ghosts(tracks)
    if len(tracks) > 1:
        tracks.sort(key=Track.motion, reverse=True)
    length = max(track.frames[-1] for track in tracks) + 1
    points = np.full((min(SLOTS, len(tracks)), length, *tracks[0].points.shape[1:]), np.nan, np.float32)
    taken = np.zeros(points.shape[:2], bool)
    for track in tracks:
        free = ~taken[:, track.frames[0] : track.frames[-1] + 1].any(axis=1)
        if free.any():
            slot = free.argmax()
            points[slot, track.frames] = track.points
            span = [*np.flatnonzero(taken[slot]), *track.frames[[0, -1]]]
            taken[slot, min(span) : max(span) + 1] = True
    return points


def _drop_ghosts(tracks: list[Track]) -> list[Track]:
    longest = max(tracks, key=lambda track: len(track.frames))
    kept = [track for track in tracks if len(track.frames) > SHORT_TRACK] or [longest]
    for track in kept.copy():
        if len(kept) > 1 and track.noisy().mean() >= NOISY_SHARE:
            kept = [other for other in kept if other is not track]
    return kept
