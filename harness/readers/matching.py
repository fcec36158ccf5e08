"""Follows people from frame to frame, for files that list them in the detector's order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from harness.readers.base import PIECE, Piece, Points
from harness.readers.own import MAX_PEOPLE
from harness.readers.poses import coordinates, mean_of_seen, pose_distances, pose_sizes, seen_joints

# These are in sizes of a pose.
REACH = 0.5  # how far a pose may be from where its person is expected
REACH_PER_FRAME = 0.1  # added for each frame in which the person was not seen
CLOSE = 0.1  # a joint this far from where it is expected counts half

PATIENCE = 15  # frames, after which a slot whose person has not been seen is free for someone else
SMOOTHING = 0.3  # the weight of the latest step in a person's velocity
PLAINLY = 3  # times farther from one's own last pose than from another's, for a change of places to be plain


@dataclass
class _Track:
    """One slot's person."""

    pose: Points  # (joints, axes); a joint that is not seen moves along with the others
    velocity: Points  # (axes,), for each frame
    frame: int  # in which they were last seen

    @classmethod
    def starting(cls, frame: int, pose: Points) -> "_Track":
        return cls(pose, np.zeros_like(pose[0]), frame)

    def expected(self, frame: int) -> Points:
        return self.pose + self.velocity * min(frame - self.frame, PATIENCE)

    def update(self, frame: int, pose: Points) -> None:
        step = np.nan_to_num(mean_of_seen(pose - self.pose, axis=0))
        if np.abs(step).max() > REACH * pose_sizes(self.pose):  # a jump says nothing of the next step
            self.velocity = np.zeros_like(step)
        else:
            self.velocity += SMOOTHING * (step / max(frame - self.frame, 1) - self.velocity)
        self.pose = np.where(np.isnan(pose), self.pose + step, pose)
        self.frame = frame


class Matcher:
    """Gives each pose the slot of the person who was expected there."""

    def __init__(self, planar: bool, slots: int) -> None:
        self._planar = planar
        self._slots = slots  # at most
        self._tracks: list[_Track] = []

    def place(self, frame: int, poses: Points) -> dict[int, Points]:
        """Assign one frame's poses (people, joints, 3) to slots. Newcomers take free slots in the order given."""
        placed: dict[int, Points] = {}
        newcomers = list(range(len(poses)))
        for index, slot in self._candidates(frame, coordinates(poses, self._planar)):
            if index not in newcomers:
                continue
            if slot not in placed:
                placed[slot] = poses[index]
                newcomers.remove(index)
            elif not (seen_joints(placed[slot]) & seen_joints(poses[index])).any():
                # The detector has broken one person into parts, such as a body and a head.
                placed[slot] = np.where(np.isnan(placed[slot]), poses[index], placed[slot])
                newcomers.remove(index)
        for slot, pose in placed.items():
            self._tracks[slot].update(frame, coordinates(pose, self._planar))
        for index in newcomers:
            slot = self._admit(frame, coordinates(poses[index], self._planar))
            placed[slot] = poses[index]
        return placed

    def _candidates(self, frame: int, poses: Points) -> list[tuple[int, int]]:
        """List the pairs of a pose and a slot that could be one person, the most alike first."""
        if not self._tracks or not len(poses):
            return []
        if len(poses) == 1 and len(self._tracks) == 1:
            return [(0, 0)]

        unseen_for = np.array([frame - track.frame - 1 for track in self._tracks])
        expected = np.stack([track.expected(frame) for track in self._tracks])
        sizes = np.maximum(pose_sizes(poses)[:, None], pose_sizes(expected))
        with np.errstate(invalid="ignore", divide="ignore"):
            gaps = np.linalg.norm(poses[:, None] - expected, axis=-1) / sizes[..., None]  # (poses, slots, joints)
        reach = REACH + REACH_PER_FRAME * np.minimum(unseen_for, PATIENCE)
        # A sum over the joints, so that a whole body outbids a fragment of it that happens to fit better.
        likeness = np.nansum(1 / (1 + np.square(gaps / CLOSE)), axis=-1)
        pairs = [(index, slot) for index, slot in np.argwhere(mean_of_seen(gaps, axis=-1) <= reach).tolist()]
        recent = np.flatnonzero(unseen_for < PATIENCE)
        if not pairs and len(poses) == 1 and len(recent) == 1:  # with nobody to mistake them for, they have jumped
            return [(0, int(recent[0]))]
        return sorted(pairs, key=lambda pair: -likeness[pair])

    def _admit(self, frame: int, pose: Points) -> int:
        """Give a newcomer the slot that has been empty longest if it is free, or else a new one."""
        track = _Track.starting(frame, pose)
        if self._tracks:
            oldest = int(np.argmin([one.frame for one in self._tracks]))
            if frame - self._tracks[oldest].frame > PATIENCE or len(self._tracks) == self._slots:
                self._tracks[oldest] = track
                return oldest
        self._tracks.append(track)
        return len(self._tracks) - 1


def matched(
    frames: Iterable[tuple[int, Points]], joints: int, planar: bool, slots: int = MAX_PEOPLE
) -> Iterator[Piece]:
    """Turn each frame's number and poses, in order of time, into pieces in which people keep their slots."""
    matcher = Matcher(planar, slots)
    for batch in itertools.batched(frames, PIECE):
        placed = [matcher.place(number, poses[seen_joints(poses).any(axis=1)]) for number, poses in batch]
        people = 1 + max(max(by_slot, default=0) for by_slot in placed)
        points = np.full((people, len(batch), joints, 3), np.nan, np.float32)
        for at, by_slot in enumerate(placed):
            for slot, pose in by_slot.items():
                points[slot, at] = pose
        yield Piece(np.array([number for number, _ in batch]), points)


def by_confidence(poses: Points) -> Points:
    """Sort one frame's 2D poses, the most confident first."""
    confidence = np.nansum(poses[..., 2], axis=1)
    return poses[np.argsort(-confidence, kind="stable")]


def in_steady_slots(read: Callable[[], Iterable[Piece]], joints: int, planar: bool) -> Iterator[Piece]:
    """Yield a recording as it is, unless its people plainly change places. Then they are matched.

    This is for files whose slots may be either tracks or ranks. `read` is called twice, as a recording may be long.
    """
    for piece in read():
        if _people_change_places(coordinates(piece.points, planar)):
            yield from matched(_frames(read()), joints, planar, slots=len(piece.points))
            return
    yield from read()


def _frames(pieces: Iterable[Piece]) -> Iterator[tuple[int, Points]]:
    for piece in pieces:
        for at, number in enumerate(piece.frames.tolist()):
            yield number, piece.points[:, at]


def _people_change_places(positions: Points) -> bool:
    """Whether a pose ever continues in another slot, and is plainly no continuation of that slot's last pose."""
    if len(positions) < 2:
        return False
    positions = positions[:, seen_joints(positions).any(axis=(0, 2))]
    before = positions[:, :-1]
    after = positions[:, 1:]
    # From each slot to each slot of the next frame: (people, people, frames - 1)
    steps = np.stack([pose_distances(track, after) for track in before])
    shortest = steps.min(axis=1)
    if not np.isfinite(shortest).any():
        return False
    usual_step = np.median(shortest[np.isfinite(shortest)])
    sizes = pose_sizes(before)[:, None]

    slots = np.arange(len(positions))
    staying = steps[slots, slots]
    # The shorter of the two slots' own steps. It is infinite if one of them ends where the other begins.
    own_step = np.minimum(staying[:, None], staying[None, :])
    is_jump = np.isfinite(own_step) & (own_step > PLAINLY * usual_step) & (own_step > CLOSE * sizes)
    continues = (steps < REACH * sizes) & (PLAINLY * steps < own_step)
    return bool((is_jump & continues).any())
