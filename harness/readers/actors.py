"""Tells the actors from the bystanders, in a clip that has more people than there are slots."""

import numpy as np

from harness.readers.base import Points
from harness.readers.poses import coordinates, mean_of_seen, pose_distances, pose_sizes, seen_joints

# Crossing the scene counts for little beside moving the limbs, or a passer-by would outrank everyone.
TRAVEL_WEIGHT = 0.03
# These two are in sizes of a pose.
STILL = 0.01  # someone who moves less than this is standing still
NEAR = 1.0  # someone still who never comes this close to an actor is a bystander


def choose_people(points: Points, slots: int, planar: bool) -> list[int]:
    """Choose at most `slots` of the people (people, frames, joints, 3), all of whom must be seen at some time.

    Those who move most stay. Slots that are left go to people who stand still near them, as the passive partner of
    an interaction does. If nobody moves, those who are seen most stay. All keep their order.
    """
    if len(points) <= slots:
        return list(range(len(points)))
    positions = coordinates(points, planar)
    sizes = mean_of_seen(pose_sizes(positions), axis=1)
    motion = np.array([_motion(track, size) for track, size in zip(positions, sizes, strict=True)])
    presence = _presence(points, planar)

    # Motion stays in the data's units, so that in an image the people in front count more than those far behind.
    moving = np.flatnonzero(motion > STILL * sizes)
    if not moving.size:
        return sorted(np.argsort(-presence, kind="stable")[:slots].tolist())
    ranking = np.argsort(-(motion * presence)[moving], kind="stable")
    actors = moving[ranking[:slots]].tolist()

    gaps = {}
    for person in np.setdiff1d(np.arange(len(points)), moving).tolist():
        gaps[person] = pose_distances(positions[person], positions[actors]).min()
    partners = [person for person in gaps if gaps[person] <= NEAR * sizes[actors].max()]
    partners.sort(key=lambda person: gaps[person] / presence[person])
    return sorted(actors + partners[: slots - len(actors)])


def without_passers_by(points: Points, furthest: float, planar: bool) -> Points:
    """Leave out the people (people, frames, joints, 3) whose `travel` is over `furthest`, unless everybody's is."""
    people = points[seen_joints(points).any(axis=(1, 2))]
    stays = np.array([travel(person, planar) <= furthest for person in people])
    return people[stays] if stays.any() else people


def travel(person: Points, planar: bool) -> float:
    """Measure how far a person (frames, joints, 3) moves through the scene, in sizes of their pose.

    It rests on medians, so someone who walks in and then stays for most of the clip has not travelled.
    """
    track = coordinates(person, planar)[seen_joints(person).any(axis=1)]
    size = np.median(pose_sizes(track))
    if size == 0:
        return 0
    places = mean_of_seen(track - mean_of_seen(track, axis=0), axis=1)
    distances = np.linalg.norm(places - np.median(places, axis=0), axis=-1)
    return float(4 * np.median(distances) / size)  # at a steady pace, the median is a quarter of the way


def _presence(points: Points, planar: bool) -> Points:
    """Count the joints seen of each person, in 2D weighted by their confidence."""
    if planar:
        return np.nansum(points[..., 2], axis=(1, 2))
    return seen_joints(points).sum(axis=(1, 2), dtype=np.float32)


def _motion(track: Points, size: float) -> float:
    """Measure how far the joints of one person (frames, joints, axes) typically are from their usual place."""
    offsets = track - mean_of_seen(track, axis=0)
    shifts = mean_of_seen(offsets, axis=1)[:, None]
    return _steady_spread(offsets - shifts) + TRAVEL_WEIGHT * min(_steady_spread(shifts), size)


def _steady_spread(offsets: Points) -> float:
    """Take the root mean square of offsets (frames, joints, axes), without the tracker's jitter.

    Jitter differs from one frame to the next, so it cancels out of the product of neighbouring frames.
    """
    products = (offsets[1:] * offsets[:-1]).sum(axis=-1)
    return float(np.sqrt(np.fmax(mean_of_seen(products, axis=(0, 1)), 0)))
