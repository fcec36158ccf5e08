"""Finds input that is clearly unlike a model's training clips, for which its labels would mean nothing.

A clip with a fault gets no label. An input is refused if most of its clips have the same fault, or if nobody in it
is ever upright. One clip cannot show the latter: a person who has fallen looks like one whose axes are swapped.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from harness.config import Recipe
from harness.data.pose_statistics import Measures, joints_seen, mean_score, measure
from harness.errors import HarnessError
from harness.readers.base import Points
from harness.readers.tidying import WIDEST_POSE
from harness.task import PoseStatistics, Task

NO_SKELETON = "it has no skeleton."
OVERRIDE = "If the input is right as it is, add --trust-input (in Python, `trust_input=True`)."

# A frame is usable if someone in it has this share of the joints that are seen in training, and a clip if this share
# of its frames is. Frames with nobody in them do not count.
ENOUGH_JOINTS = 1 / 3
ENOUGH_FRAMES = 1 / 4

# Multiples of the training's size. A toddler is 0.43 of an adult, a foot is 0.305 m, and an inch is 2.54 cm.
SMALLEST = 0.37
LARGEST = 2.4

SCORE_FACTOR = 10
NO_SCORES = (1, 1)  # the range of 2D data without confidences, from which a network learns nothing about them
MISMATCH_3D = 0.15  # real Kinect clips stay under 0.1, and shuffled joints are mostly over 0.2
MISMATCH_2D = 0.2  # a limb that points at the camera looks short
MARGIN = 1.5  # beyond the training clips' own range
RARE = 0.01  # a share of poses
ALIGNED = 0.8  # the length of the mean of unit vectors that point much the same way
FEW_RECORDINGS = 5
FIRST_JUDGEMENT = 64  # clips or windows

UNITS = {"millimetres": 0.001, "centimetres": 0.01, "inches": 0.0254, "feet": 0.3048, "metres": 1.0}


class Fault(IntEnum):
    """What is wrong with a clip. Where several things are, the first of these is named."""

    NONE = 0
    FEW_JOINTS = 1
    SCORES = 2
    JOINT_ORDER = 3
    UNITS = 4
    UPSIDE_DOWN = 5


class Finding(NamedTuple):
    """What the checks found in one clip."""

    fault: Fault
    size: float  # as a multiple of the training's
    score: float  # the mean confidence of a 2D clip
    upright: float  # the share of its poses
    direction: list[float]  # from the feet to the head


class Checks:
    """The checks that apply to a model. Without statistics of its training poses, only gross faults are found."""

    def __init__(self, task: Task, recipes: Sequence[Recipe], trust_input: bool = False) -> None:
        self.task = task
        self.trained = task.poses
        self.units_matter = any(_depends_on_units(task, recipe) for recipe in recipes)
        self.axes_matter = any(task.normalisation(recipe) != "view" for recipe in recipes)
        if trust_input:
            self.trained = None
            self.units_matter = False
            self.joints_needed = 1
        elif self.trained is None:
            self.joints_needed = 2
        else:
            self.joints_needed = max(2, math.ceil(ENOUGH_JOINTS * self.trained.joints_seen))

    def faults(self, points: Tensor) -> Tensor:
        """Return the `Fault` of each clip of a batch (N, M, T, V, C), in operators that ONNX has."""
        return self._faults(points, self._measure(points))

    @torch.inference_mode()
    def examine(self, clip: Points) -> Finding:
        """Return the fault of a tidy clip (M, T, V, C), with the measures that explain it."""
        points = torch.tensor(clip)[None]
        measures = self._measure(points)
        return Finding(
            fault=Fault(int(self._faults(points, measures))),
            size=measures.size.item(),
            score=mean_score(points).item(),
            upright=measures.upright.item(),
            direction=measures.direction[0].tolist(),
        )

    def _measure(self, points: Tensor) -> Measures:
        if self.trained is not None:
            return measure(points, self.task, self.trained)
        size = _span(points, self.task.planar) / (self.task.span or math.nan)
        unknown = torch.full_like(size, torch.nan)
        return Measures(size, unknown, unknown[:, None], unknown, unknown, unknown)

    def _faults(self, points: Tensor, measures: Measures) -> Tensor:
        joints = joints_seen(points)
        frames = (joints > 0).sum(dim=1)
        usable_frames = (joints >= self.joints_needed).sum(dim=1)
        found = {Fault.FEW_JOINTS: (frames == 0) | (usable_frames < ENOUGH_FRAMES * frames)}

        if self.units_matter:
            found[Fault.UNITS] = _outside(measures.size, self._size_limits())
        if self.trained is not None:
            least = MISMATCH_2D if self.task.planar else MISMATCH_3D
            found[Fault.JOINT_ORDER] = measures.mismatch > max(least, MARGIN * self.trained.mismatch)
            if self.trained.scores is not None:
                found[Fault.SCORES] = _outside(mean_score(points), _score_limits(self.trained.scores))
            if self.axes_matter and self.trained.upside_down < RARE:
                # A fall that is upside down ends up lying, so only part of it need be inverted.
                found[Fault.UPSIDE_DOWN] = (measures.upside_down > ENOUGH_FRAMES) & (measures.upright < RARE)

        faults = torch.zeros_like(frames)
        for fault in sorted(found, reverse=True):
            faults = torch.where(found[fault], int(fault), faults)
        return faults

    def _size_limits(self) -> tuple[float, float]:
        if self.trained is None:
            return 1 / WIDEST_POSE, WIDEST_POSE
        smallest, largest = self.trained.sizes
        return min(SMALLEST, smallest / MARGIN), max(LARGEST, largest * MARGIN)

    def explain(self, findings: Sequence[Finding]) -> str:
        """Name the cause and the remedy for one or more clips that have the same fault."""
        fault = findings[0].fault
        if fault == Fault.FEW_JOINTS:
            joints = len(self.task.layout.joints)
            return f"too few joints are seen: the model needs at least {self.joints_needed} of a person's {joints}."
        if fault == Fault.UNITS:
            return _explain_units(statistics.median(finding.size for finding in findings))
        if fault == Fault.JOINT_ORDER:
            return (
                "the bones have other proportions than in training. Either the joints are badly tracked (write NaN "
                "for a missing one), or they are in another order. The model expects the order of "
                f"{self.task.layout.name}: {', '.join(self.task.layout.joints)}."
            )
        assert self.trained is not None
        if fault == Fault.SCORES:
            return _explain_scores(statistics.median(finding.score for finding in findings), self.trained)
        return _explain_axes([-value for value in self.trained.up], self.trained.up)


class Verdict:
    """Gathers the findings of one input, to judge it as a whole."""

    def __init__(self, checks: Checks, name: str) -> None:
        self.checks = checks
        self.name = name
        self.by_fault: dict[Fault, list[Finding]] = defaultdict(list)
        self.recordings: set[int] = set()
        self.clips = 0
        self._passed = False
        self._next_judgement = FIRST_JUDGEMENT

    def add(self, recording: int, finding: Finding) -> None:
        """Count a clip, or a window of a recording. One in which little is seen says nothing of the others."""
        if self._passed or finding.fault == Fault.FEW_JOINTS:
            return
        self.by_fault[finding.fault].append(finding)
        self.recordings.add(recording)
        self.clips += 1

    def has_passed(self) -> bool:
        """Tell whether enough of the input has been seen to accept it. It is refused only at its end."""
        if self.clips >= self._next_judgement:
            self._next_judgement = 2 * self.clips
            self._passed = self._objection() is None
        return self._passed

    def require_passing(self) -> None:
        """Refuse the input, now that all of it has been seen, if it is clearly unlike the training clips."""
        objection = self._objection()
        if objection:
            raise HarnessError(f"{self.name} is unlike the model's training data: {objection}\n{OVERRIDE}")

    def _objection(self) -> str | None:
        for fault, findings in self.by_fault.items():
            if fault != Fault.NONE and len(findings) > self.clips / 2:
                return self.checks.explain(findings)
        return self._swapped_axes()

    def _swapped_axes(self) -> str | None:
        """Object if nearly everyone lies along the same axis throughout, and nobody lay down in training."""
        trained = self.checks.trained
        if trained is None or not self.checks.axes_matter or trained.lying >= RARE:
            return None
        findings = [finding for finding in self.by_fault[Fault.NONE] if not math.isnan(finding.upright)]
        if not findings or statistics.fmean(finding.upright for finding in findings) >= RARE:
            return None
        direction = torch.tensor([finding.direction for finding in findings]).mean(dim=0).tolist()
        if math.hypot(*direction) < ALIGNED or _nearest_axis(direction) == _nearest_axis(trained.up):
            return None
        # Few sources have x upwards, and many a person has fallen across the picture.
        if _nearest_axis(direction)[1] == "x" and len(self.recordings) < FEW_RECORDINGS:
            return None
        return _explain_axes(direction, trained.up)


def _depends_on_units(task: Task, recipe: Recipe) -> bool:
    rescales_each_axis = recipe.data.preprocessing == "ctrgcn_ucla"
    return task.normalisation(recipe) == "none" and not rescales_each_axis


def _span(points: Tensor, planar: bool) -> Tensor:
    """Return the longest side of the box around any one pose of each clip, (N,)."""
    coordinates = points[..., :2] if planar else points
    low = torch.where(coordinates.isnan(), torch.inf, coordinates).amin(dim=3)
    high = torch.where(coordinates.isnan(), -torch.inf, coordinates).amax(dim=3)
    return (high - low).flatten(1).amax(dim=1)


def _outside(values: Tensor, limits: tuple[float, float]) -> Tensor:
    return (values < limits[0]) | (values > limits[1])


def _score_limits(trained: tuple[float, float]) -> tuple[float, float]:
    lowest, highest = trained
    if trained == NO_SCORES:
        return 1 - RARE, 1 + RARE
    return lowest / SCORE_FACTOR, highest * SCORE_FACTOR


def _explain_units(size: float) -> str:
    cause = f"poses are {size:.3g} times as large as in training."
    if size == 0:
        return f"{cause} All of a person's joints are in one place."

    def distance(pair: tuple[str, str]) -> float:
        return abs(math.log(size * UNITS[pair[0]] / UNITS[pair[1]]))

    # Other pairs have the same ratios, or nearly, and are less likely.
    pairs = [(unit, "metres") for unit in UNITS] + [("metres", unit) for unit in UNITS]
    given, wanted = min(pairs, key=distance)
    if distance((given, wanted)) < math.log(MARGIN):
        factor = UNITS[given] / UNITS[wanted]
        return f"{cause} Are they in other units? For {given} to {wanted}, multiply the coordinates by {factor:.4g}."
    return (
        f"{cause} If they are in other units, multiply the coordinates by about {1 / size:.3g}. "
        "If a number such as -9999 stands for a missing joint, write NaN in its place."
    )


def _explain_scores(score: float, trained: PoseStatistics) -> str:
    assert trained.scores is not None
    if trained.scores == NO_SCORES:
        return "there are confidence scores, and the training clips had none. Leave them out, or set them to 1."
    lowest, highest = trained.scores
    cause = f"confidence scores average {score:.3g}, and those in training {lowest:.3g} to {highest:.3g}."
    if score > highest:
        return f"{cause} If they run from 0 to 100, divide them by 100."
    if highest > SCORE_FACTOR:
        return f"{cause} If they run from 0 to 1, multiply them by 100."
    return f"{cause} The poses are too uncertain, or the third channel is no confidence."


def _nearest_axis(direction: Sequence[float]) -> tuple[str, str]:
    """Return the sign and the name of the axis that a vector is closest to."""
    axis = max(range(len(direction)), key=lambda index: abs(direction[index]))
    sign = "+" if direction[axis] > 0 else "-"
    return sign, "xyz"[axis]


def _explain_axes(direction: Sequence[float], up: Sequence[float]) -> str:
    found_sign, found = _nearest_axis(direction)
    wanted_sign, wanted = _nearest_axis(up)
    cause = f"bodies point along {found_sign}{found}, and those in training along {wanted_sign}{wanted}."
    if found == wanted:
        remedy = f"Negate {wanted}."
    elif found_sign != wanted_sign:
        remedy = f"Use -{found} as {wanted}, and {wanted} as {found}."
    elif len(up) == 3:
        remedy = f"Use {found} as {wanted}, and -{wanted} as {found}."  # a turn, where a swap would be a mirror
    else:
        remedy = f"Swap {found} and {wanted}."
    return f"{cause} {remedy} Check the other axes too, since a mirror image cannot be detected."
