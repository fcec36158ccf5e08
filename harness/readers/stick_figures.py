"""Animates a 15-joint figure. Some actions differ only by degree, so that they are easily confused."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.layouts import SBU
from harness.readers.base import Points

Curve = NDArray[np.float64]  # a value per frame

# Each joint's offset from its parent when standing, in metres: x to the left, y up, z forwards.
REST = {"torso": (0, 1.1, 0), "neck": (0, 0.3, 0), "head": (0, 0.2, 0)} | {
    f"{side}_{joint}": (sign * x, y, 0)
    for side, sign in (("left", 1), ("right", -1))
    for joint, x, y in (
        ("shoulder", 0.18, 0), ("elbow", 0.03, -0.28), ("hand", 0, -0.27),
        ("hip", 0.1, -0.2), ("knee", 0, -0.45), ("foot", 0, -0.45),
    )
}  # fmt: skip


@dataclass(frozen=True)
class Pose:
    swing: dict[str, Curve]  # how far the bone to each joint is raised forwards, in radians
    forward: Curve | float = 0.0  # of the whole body, in metres


def _arm(elbow: Curve, hand: Curve) -> Pose:
    return Pose({"right_elbow": elbow, "right_hand": hand})


def _walk(time: Curve, direction: float) -> Pose:
    stride = 0.4 * np.sin(12 * time)
    return Pose({"left_knee": stride, "right_knee": -stride}, direction * 0.6 * (time - 0.5))


# From time (0 to 1) and effort (rising from 0 to about 1 and falling again), a pose for each person.
ACTIONS: dict[str, Callable[[Curve, Curve], list[Pose]]] = {
    "wave": lambda t, e: [_arm(2.0 * e, e * (2.8 + 0.5 * np.sin(20 * t)))],
    "drink": lambda t, e: [_arm(0.80 * e, 2.5 * e)],
    "phone call": lambda t, e: [_arm(0.95 * e, 2.7 * e)],
    "kick": lambda t, e: [Pose({"right_knee": 1.2 * e, "right_foot": 1.2 * e**3})],
    "bow": lambda t, e: [Pose({"neck": -0.9 * e, "head": -1.2 * e})],
    "approach": lambda t, e: [_walk(t, 1), Pose({})],
    "depart": lambda t, e: [_walk(t, -1), Pose({})],
    "shake hands": lambda t, e: [_arm(0.7 * e, e * (1.4 + 0.2 * np.sin(25 * t)))] * 2,
}


def perform(action: str, view: float, person: np.random.Generator, chance: np.random.Generator) -> Points:
    """(people, frames, joints, 3). `person` draws what a subject always does, `chance` what varies."""
    height, vigour = person.uniform(0.88, 1.12), person.uniform(0.9, 1.1)
    time = np.linspace(0, 1, chance.integers(20, 45))
    effort = vigour * chance.uniform(0.88, 1.12) * np.sin(np.pi * time ** chance.uniform(0.7, 1.4))
    people = [height * _joints(pose, len(time)) for pose in ACTIONS[action](time, effort)]
    if len(people) == 2:
        people[1] = people[1] * (-1, 1, -1) + (0, 0, chance.uniform(1.0, 1.4))  # face to face
    seen = _turn(np.stack(people), np.pi / 2 + view + chance.normal(0, 0.1), axes=(0, 2))
    return (seen + chance.normal((0, -1, 3), 0.2) + chance.normal(0, 0.01, seen.shape)).astype(np.float32)


def _joints(pose: Pose, frames: int) -> NDArray[np.float64]:
    places: dict[str | None, NDArray[np.float64]] = {None: np.zeros((frames, 3))}
    places[None][:, 2] = pose.forward
    for joint, offset in REST.items():
        bone = _turn(np.tile(np.array(offset, float), (frames, 1)), pose.swing.get(joint, 0.0), axes=(1, 2))
        places[joint] = places[SBU.joints[joint]] + bone
    return np.stack([places[joint] for joint in SBU.joints], axis=1)


def _turn(points: NDArray[np.float64], angle: Curve | float, axes: tuple[int, int]) -> NDArray[np.float64]:
    turned = (points[..., axes[0]] + 1j * points[..., axes[1]]) * np.exp(-1j * np.asarray(angle))
    points[..., axes[0]], points[..., axes[1]] = turned.real, turned.imag
    return points
