"""Measures of poses (..., joints, axes) in which a missing joint is NaN."""

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Points


def coordinates(points: Points, planar: bool) -> Points:
    """Leave out the confidence of 2D poses."""
    return points[..., :2] if planar else points


def mean_of_seen(values: Points, axis: int | tuple[int, ...]) -> Points:
    """Average as `np.nanmean` does, but without a warning where all values are NaN."""
    count = (~np.isnan(values)).sum(axis=axis)
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / count


def pose_sizes(poses: Points) -> Points:
    """Measure the longest side of the box around each pose."""
    sides = np.fmax.reduce(poses, axis=-2) - np.fmin.reduce(poses, axis=-2)
    return sides.max(axis=-1)


def pose_distances(first: Points, second: Points) -> Points:
    """Measure the mean distance between like joints. It is infinite for two poses that share none."""
    distances = mean_of_seen(np.linalg.norm(first - second, axis=-1), axis=-1)
    return np.where(np.isnan(distances), np.inf, distances)


def seen_joints(poses: Points) -> NDArray[np.bool_]:
    return ~np.isnan(poses[..., 0])
