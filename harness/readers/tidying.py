"""From a recording to a clip, the same way for training and for prediction."""

from collections.abc import Iterable

import numpy as np

from harness.errors import Damaged
from harness.readers.actors import choose_people
from harness.readers.base import Piece, Points
from harness.readers.poses import seen_joints

MAX_FRAMES = 100_000  # in one clip; a recording that is cut into windows may have any number
# Times the span of a typical pose. One clip in other units, or with -9999 for a gap, would swamp the input norm.
WIDEST_POSE, WIDEST_CLIP = 30, 3000


def joined(pieces: Iterable[Piece], where: object, limit: int | None = MAX_FRAMES) -> Piece:
    parts, frames = [], 0
    for piece in pieces:
        parts.append(piece)
        if limit and (frames := frames + len(piece.frames)) > limit:
            raise Damaged(where, f"it is longer than the {limit:,} frames of one clip. `predict --window` can cut it")
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return Piece.starting(0, np.empty((0, 0, 0, 3), np.float32))
    people = max(len(piece.points) for piece in parts)
    padded = [np.pad(p.points, [(0, people - len(p.points)), *[(0, 0)] * 3], constant_values=np.nan) for p in parts]
    return Piece(np.concatenate([piece.frames for piece in parts]), np.concatenate(padded, axis=1))


def tidied(points: Points, people: int | None = None, planar: bool = False) -> Points:
    """Drop the bodies that never appear, the bystanders among more than `people`, and the frames without anyone."""
    present = seen_joints(points).any(axis=2)  # (people, frames)
    kept = np.flatnonzero(present.any(axis=1))
    if people and len(kept) > people:
        kept = kept[choose_people(points[kept], people, planar)]
    elif present.all():
        return points
    return np.ascontiguousarray(points[kept][:, present[kept].any(axis=0)])


def extents(points: Points, planar: bool) -> tuple[float, float]:
    """The longest side of the box around any one pose, and of that around the whole clip."""
    axes = np.ascontiguousarray(np.moveaxis(points[..., : 2 if planar else 3], -1, 0))
    low, high = np.fmin.reduce(axes, axis=3), np.fmax.reduce(axes, axis=3)
    whole = np.fmax.reduce(high, axis=(1, 2)) - np.fmin.reduce(low, axis=(1, 2))
    return float(np.fmax.reduce(high - low, axis=None)), float(whole.max())
