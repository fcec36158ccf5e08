"""From a recording to a clip, the same way for training and for prediction."""

from collections.abc import Iterable

import numpy as np

from harness.errors import Damaged
from harness.readers.base import Piece, Points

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
    """Without the bodies that never appear and the frames in which nobody does.

    Of more than `people`, those stay, in their order, who are seen most and in 2D with the most confidence.
    """
    seen = ~np.isnan(points[..., 0])
    if people and len(points) > people:
        presence = np.nansum(points[..., 2], axis=(1, 2)) if planar else seen.sum(axis=(1, 2))
        kept = np.sort(np.argsort(-presence, kind="stable")[:people])
        points, seen = points[kept], seen[kept]
    there = np.asarray(seen.any(axis=2))
    return points if there.all() else points[there.any(axis=1)][:, there.any(axis=0)]


def extents(points: Points, planar: bool) -> tuple[float, float]:
    """The longest side of the box around any one pose, and of that around the whole clip."""
    axes = np.ascontiguousarray(np.moveaxis(points[..., : 2 if planar else 3], -1, 0))
    low, high = np.fmin.reduce(axes, axis=3), np.fmax.reduce(axes, axis=3)
    whole = np.fmax.reduce(high, axis=(1, 2)) - np.fmin.reduce(low, axis=(1, 2))
    return float(np.fmax.reduce(high - low, axis=None)), float(whole.max())
