"""Trackers write zeros for a joint that they did not see, but centred data has a real joint at the origin."""

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Points
from harness.readers.poses import pose_sizes, seen_joints
from harness.skeleton import Layout

# Of a centred person's joints, at least this share has a negative coordinate. In an image, only the few outside it do.
NEGATIVE_SHARE = 0.2
FIRST_STEP = 0.25  # of a pose's size: how far the joint that a clip is centred on can get before it is next seen


def zeros_that_mean_missing(coordinates: Points, layout: Layout | None) -> NDArray[np.bool_]:
    """Mark the joints of (people, frames, joints, axes) that are all zeros because they were not seen.

    Joints that are known to be missing must be NaN already.
    """
    zero = np.logical_and.reduce([axis == 0 for axis in np.moveaxis(coordinates, -1, 0)])
    for person in np.flatnonzero(zero.any(axis=(1, 2))):
        others = np.where(zero[person, :, :, None], np.float32("nan"), coordinates[person])
        present = np.flatnonzero(seen_joints(others).any(axis=1))
        zero[person, present] &= ~_real_zeros(zero[person, present], others[present], layout)
    return zero


def _real_zeros(zero: NDArray[np.bool_], others: Points, layout: Layout | None) -> NDArray[np.bool_]:
    """Mark the zeros (frames, joints) of one person that are the joint which the data is centred on."""
    real = np.zeros_like(zero)
    affected = zero.any(axis=1)
    if not affected.any():
        return real
    seen = seen_joints(others)

    # Data is centred either in every frame, or once, on the first.
    centres = _possible_centres(np.flatnonzero(zero.any(axis=0) & ~seen.any(axis=0)).tolist(), layout)
    if centres and _surrounds_the_origin(others[affected]):
        real[:, centres] = True
    elif zero[0].any() and _surrounds_the_origin(others[:1]):
        for joint in np.flatnonzero(zero[0]):
            next_seen = seen[:, joint].argmax()
            if np.linalg.norm(others[next_seen, joint]) < FIRST_STEP * pose_sizes(others[0]):
                real[:next_seen, joint] = True
    return real


def _possible_centres(always_zero: list[int], layout: Layout | None) -> list[int]:
    """Of the joints that are zeros in every frame, drop those that were more likely never seen."""
    if not layout or not always_zero:
        return always_zero
    centres = set(always_zero) & set(layout.trunk())
    if not centres and len(always_zero) == 1:
        centres = set(always_zero) - set(layout.tips())
    return sorted(centres)


def _surrounds_the_origin(poses: Points) -> bool:
    """Whether the origin lies within most of these poses (frames, joints, axes), or close by."""
    low = np.fmin.reduce(poses, axis=1)
    high = np.fmax.reduce(poses, axis=1)
    margin = pose_sizes(poses)[:, None] / 2
    is_close = ((low - margin <= 0) & (high + margin >= 0)).all(axis=1)
    negative = (poses < 0).any(axis=2)
    return bool(is_close.mean() > 0.5 and negative.sum() >= NEGATIVE_SHARE * seen_joints(poses).sum())
