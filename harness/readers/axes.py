"""Checks that an array's axes are people, frames, joints and channels, since nothing in an array says so."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.base import Points
from harness.readers.poses import mean_of_seen, pose_distances, pose_sizes, seen_joints

SHAPES = "(frames, joints, channels) or (people, frames, joints, channels), with 2, 3 or 4 channels"
SMALL_GROUP = 4  # people; a longer first axis could be something else
SAMPLE = 256  # entries of each axis that are looked at
SAME_PLACE = 0.15  # of a pose's size
CLEARLY = 0.5  # one measure is clearly less than another below this ratio


def as_people(array: NDArray[Any], where: object) -> NDArray[Any]:
    """Return the array as (people, frames, joints, channels), refusing one whose first axis is clearly not people."""
    if array.ndim not in (3, 4) or array.shape[-1] not in (2, 3, 4) or array.dtype.kind not in "fiu":
        raise Damaged(where, f"it is {array.dtype} of shape {array.shape}. Expected numbers of shape {SHAPES}")
    if array.ndim == 3:
        return np.asarray(array[None])
    if _frames_come_before_people(array):
        raise Damaged(where, f"it has the shape {array.shape}, with frames before people. Swap its first two axes")
    if len(array) > SMALL_GROUP and _people_coincide(array):
        raise Damaged(
            where, f"it has the shape {array.shape}, with all its people in one place. Give each clip on its own"
        )
    return np.asarray(array)


def _frames_come_before_people(array: NDArray[Any]) -> bool:
    first, second = array.shape[:2]
    if second <= SMALL_GROUP and first > SMALL_GROUP * second:
        return True
    # From frame to frame a pose changes less than from person to person.
    return first > second > 1 and _roughness(array, axis=0, order=1) < CLEARLY * _roughness(array, axis=1, order=1)


def _people_coincide(array: NDArray[Any]) -> bool:
    """Whether most of the people stand where another does, as in a batch of clips from one camera."""
    poses = mean_of_seen(_sample(array), axis=1)
    poses = poses[seen_joints(poses).any(axis=1)]
    if len(poses) <= SMALL_GROUP:
        return False
    distances = pose_distances(poses[:, None], poses)
    np.fill_diagonal(distances, np.inf)
    return bool(np.mean(distances.min(axis=1) < SAME_PLACE * pose_sizes(poses)) > 0.75)


def joints_come_before_frames(array: NDArray[Any]) -> bool:
    """Whether (people, frames, joints, channels) is clearly smoother along its joints than along its frames."""
    return _roughness(array, axis=2, order=2) < CLEARLY * _roughness(array, axis=1, order=2)


def channels_come_before_people(array: NDArray[Any]) -> bool:
    """Whether (2, frames, joints, 2) is clearly ST-GCN's (channels, frames, joints, people).

    Its last quarter is the second person's y either way. The first person's y is whichever quarter is more like that.
    """
    sample = _sample(array)
    second_y = sample[1, :, :, 1]
    usual_y = sample[0, :, :, 1]
    st_gcn_y = sample[1, :, :, 0]
    if np.isnan(second_y).all():  # one person, who must have a y
        return bool(np.isnan(usual_y).all() and not np.isnan(st_gcn_y).all())
    return _unlikeness(st_gcn_y, second_y) < CLEARLY * _unlikeness(usual_y, second_y)


def _sample(array: NDArray[Any]) -> Points:
    """Take the x and y of the array's start, with NaN for zeros, which are mostly padding."""
    sample = array[:SAMPLE, :SAMPLE, :SAMPLE, :2].astype(np.float64)
    return np.where(np.isfinite(sample) & (sample != 0), sample, np.nan)


def _roughness(array: NDArray[Any], axis: int, order: int) -> float:
    """Average the size of the first or second differences along an axis. It is NaN if the axis is too short."""
    differences = np.abs(np.diff(_sample(array), n=order, axis=axis))
    return float(mean_of_seen(differences.ravel(), axis=0))


def _unlikeness(first: Points, second: Points) -> float:
    """Average how far two sets of heights (frames, joints) differ, apart from a shift in each frame."""
    differences = first - second
    shifts = mean_of_seen(differences, axis=1)[:, None]
    return float(mean_of_seen(np.abs(differences - shifts), axis=(0, 1)))
