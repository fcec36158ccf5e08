"""Measures the poses of clips, so that a model's input can be compared with the clips that it was trained on.

The measures rest on bones, whose lengths stay the same whatever a person does. Clips are (N, M, T, V, C) with NaN for
a missing joint, and there are B = V - 1 bones. `measure` uses only operators that ONNX has.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.readers.actors import travel
from harness.readers.base import Points
from harness.readers.poses import seen_joints
from harness.task import PoseStatistics, Task

SAMPLED_CLIPS = 500
SAMPLED_POSES = 64  # of each clip

# The cosine of the angle between a pose and the training's usual direction.
UPRIGHT = math.cos(math.radians(45))  # above this
LYING = math.cos(math.radians(60))  # below this
UPSIDE_DOWN = math.cos(math.radians(120))  # below this

TINY = 1e-12


class Measures(NamedTuple):
    """How each of N clips compares with the training clips."""

    size: Tensor  # (N,): the length of its bones, over their length in training
    mismatch: Tensor  # (N,): how far the bones' proportions are from the training's, from 0 to 1
    direction: Tensor  # (N, axes): the mean of the unit vectors from the feet to the head
    upright: Tensor  # (N,): the share of its poses that are upright
    lying: Tensor  # (N,): the share that are lying or upside down
    upside_down: Tensor  # (N,)


def measure(points: Tensor, task: Task, trained: PoseStatistics) -> Measures:
    """Compare each clip's bones with those of the training clips. A clip without a whole bone gets NaN."""
    bones, seen = _bones(points, task)
    trained_lengths = points.new_tensor(trained.bone_lengths)
    seen = seen & (trained_lengths > 0)

    # Bones that the clip never shows are left out on both sides.
    lengths = _mean_lengths(bones, seen)
    expected = torch.where(seen.any(dim=1), trained_lengths, 0)
    total = lengths.sum(dim=1, keepdim=True)
    expected_total = expected.sum(dim=1, keepdim=True)
    size = (total / expected_total).squeeze(1)
    mismatch = (lengths / total - expected / expected_total).abs().sum(dim=1) / 2

    # A pose points where its bones do, each weighted by how upright it is in training.
    weights = points.new_tensor(trained.bone_uprightness)
    directions = _unit((bones * weights[:, None]).sum(dim=2))
    cosines = (directions * points.new_tensor(trained.up)).sum(dim=-1)
    judged = seen.any(dim=2)
    poses = judged.sum(dim=1)
    return Measures(
        size=size,
        mismatch=mismatch,
        direction=directions.sum(dim=1) / poses[:, None],
        upright=(judged & (cosines > UPRIGHT)).sum(dim=1) / poses,
        lying=(judged & (cosines < LYING)).sum(dim=1) / poses,
        upside_down=(judged & (cosines < UPSIDE_DOWN)).sum(dim=1) / poses,
    )


def joints_seen(points: Tensor) -> Tensor:
    """Count the joints of the person who is seen best in each frame. Returns (N, T)."""
    return (~points[..., 0].isnan()).float().sum(dim=3).amax(dim=1)


def mean_score(points: Tensor) -> Tensor:
    """Average the confidence of the joints that are seen in each 2D clip. Returns (N,)."""
    scores = points[..., 2].flatten(1)
    seen = ~scores.isnan()
    return torch.where(seen, scores, 0).sum(dim=1) / seen.sum(dim=1)


def padded(clips: Sequence[Points], people: int) -> Tensor:
    """Stack clips (people, frames, V, C) of any size into one batch, padded with NaN."""
    longest = max(clip.shape[1] for clip in clips)
    batch = np.full((len(clips), people, longest, *clips[0].shape[2:]), np.nan, np.float32)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip), : clip.shape[1]] = clip
    return torch.from_numpy(batch)


def training_statistics(
    task: Task, rows: NDArray[np.int64], read: Callable[[NDArray[np.int64]], Iterable[Points]]
) -> PoseStatistics | None:
    """Describe a sample of the training clips, or return None if they have no bone to measure.

    `read` gives the clips (people, frames, V, C) of some of the store's `rows`, in ascending order.
    """
    chosen = np.sort(np.random.default_rng(0).permutation(rows)[:SAMPLED_CLIPS])
    samples = []
    travels = []
    for clip in read(chosen):
        samples.append(_some_poses(clip))
        people = clip[seen_joints(clip).any(axis=(1, 2))]
        travels.append(max(travel(person, task.planar) for person in people))

    points = padded(samples, people=1)
    bones, seen = _bones(points, task)
    lengths = torch.where(seen.any(dim=1), _mean_lengths(bones, seen), torch.nan)
    bone_lengths = lengths.nanmedian(dim=0).values.nan_to_num()
    if not bone_lengths.any():
        return None

    # "Up" is the direction that the mean bones lie along most, signed as the layout's.
    mean_bones = _unit(bones).sum(dim=(0, 1)) / seen.sum(dim=(0, 1)).clamp(min=1)[:, None]
    up = torch.linalg.svd(mean_bones, full_matrices=False).Vh[0]
    points_down = task.layout.up.startswith("-")
    if (up[up.abs().argmax()] < 0) != points_down:
        up = -up

    joints = joints_seen(points)
    usual_joints = torch.where(joints > 0, joints, torch.nan).nanmedian(dim=1).values
    statistics = PoseStatistics(
        bone_lengths=tuple(bone_lengths.tolist()),
        bone_uprightness=tuple((mean_bones @ up).tolist()),
        up=tuple(up.tolist()),
        joints_seen=_usual_range(usual_joints)[0],
        scores=_usual_range(mean_score(points)) if task.planar else None,
    )

    # The rest says how far the training clips themselves stray from that.
    measures = measure(points, task, statistics)
    spread = {
        "sizes": _usual_range(measures.size),
        "mismatch": _usual_range(measures.mismatch)[1],
        "lying": measures.lying.nanmean().item(),
        "upside_down": measures.upside_down.nanmean().item(),
        "travel": _usual_range(torch.tensor(travels, dtype=torch.float32))[1],
    }
    return statistics.model_copy(update=spread)


def _some_poses(clip: Points) -> Points:
    """Take evenly spaced poses of all the people in a clip. Returns (1, poses, V, C)."""
    poses = clip.reshape(-1, *clip.shape[-2:])
    step = math.ceil(len(poses) / SAMPLED_POSES)
    return poses[None, ::step]


def _bones(points: Tensor, task: Task) -> tuple[Tensor, Tensor]:
    """Return the bones of each pose, (N, M × T, B, axes), and which are seen, (N, M × T, B). Unseen bones are zero."""
    parents = task.layout.parents()
    children = [joint for joint, parent in enumerate(parents) if joint != parent]
    axes = 2 if task.planar else 3
    poses = points[..., :axes].flatten(1, 2)
    ends = poses.index_select(2, torch.tensor(children))
    starts = poses.index_select(2, torch.tensor([parents[joint] for joint in children]))
    bones = ends - starts
    seen = ~bones[..., 0].isnan()
    return torch.where(seen[..., None], bones, 0), seen


def _mean_lengths(bones: Tensor, seen: Tensor) -> Tensor:
    """Average each bone's length over the poses that show it. Returns (N, B), with zero for a bone that none does."""
    lengths = torch.where(seen, bones.square().sum(dim=-1).sqrt(), 0)
    return lengths.sum(dim=1) / seen.sum(dim=1).clamp(min=1)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / vectors.square().sum(dim=-1, keepdim=True).sqrt().clamp(min=TINY)


def _usual_range(values: Tensor) -> tuple[float, float]:
    """Return the 1st and 99th percentiles, so that a few badly tracked clips do not count."""
    return values.nanquantile(0.01).item(), values.nanquantile(0.99).item()
