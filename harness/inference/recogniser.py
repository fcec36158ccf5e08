"""One saved model or several fused, with the preprocessing that they were trained with."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from harness import ops
from harness.config import Precision
from harness.data.pose_statistics import padded
from harness.ensembles import members
from harness.errors import HarnessError, suggest
from harness.features import Features
from harness.files import Location, location
from harness.gpu.devices import problem_with
from harness.gpu.verdicts import kernels_are_proved
from harness.inference import windows
from harness.inference.checks import MARGIN, NO_SKELETON, OVERRIDE, Checks, Fault, Verdict
from harness.layouts import describe_count
from harness.machine import keep_freed_memory
from harness.models import saved
from harness.models.precision import autocast, choose_dtype
from harness.readers import reader_for
from harness.readers.actors import without_passers_by
from harness.readers.axes import as_people
from harness.readers.base import Options, Piece, Points, Recording
from harness.readers.detection import detect_format
from harness.readers.matching import in_steady_slots
from harness.readers.own import cleaned
from harness.readers.poses import seen_joints
from harness.readers.tidying import MAX_FRAMES, joined, tidied
from harness.study.lookup import is_study, study_models
from harness.task import Task

BATCH = 16
LEAST_PASSING = 0.5  # in sizes of a pose. Someone who travels less is never a passer-by.

Source = str | os.PathLike[str]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """A clip's most likely class. An unusable clip has none, and a reason instead."""

    id: str
    label: str | None
    probability: float | None
    probabilities: dict[str, float]  # of every class
    reason: str | None = None


class Place(NamedTuple):
    """Where a clip or a window is in the input."""

    number: int  # of its recording
    id: str
    start: int = 0  # a window's first frame
    end: int = 0


def load(
    model: Source,
    *,
    network: str | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    trust_input: bool = False,
) -> "Recogniser":
    """Load a trial's folder or model file, a fusion's file, or a study's file or output.

    `network` permits the import of your own network, by its name. The device defaults to a GPU if one works, and
    the precision to the training's. `trust_input` labels input however unlike the training clips it is.
    """
    try:
        given: Location = location(os.fspath(model))
    except ValueError as error:
        raise HarnessError(str(error)) from None
    weights = study_models(given) if is_study(given) else members(given)
    if precision not in (None, *get_args(Precision)):
        raise HarnessError(f"Unknown precision '{precision}'. {suggest(str(precision), get_args(Precision))}")
    chosen = choose_device(device or "auto")
    models = [saved.load(file, network) for file in weights]
    return Recogniser(models, list(weights.values()), chosen, precision, trust_input)


def choose_device(name: str) -> torch.device:
    """Return the named device if it works. `auto` is the first GPU that works and is not full, else the CPU."""
    if name == "auto":
        return _first_usable_device()
    try:
        example = torch.zeros(1, device=name)
        example.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise HarnessError(
            f"The device '{name}' cannot be used. Choose auto, cpu, cuda or cuda:N. torch says: {cause}."
        ) from None
    return example.device


def _first_usable_device() -> torch.device:
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        problem = problem_with(device)
        if not problem:
            return device
        log.warning(f"GPU {index} {problem} It is left out.")
    return torch.device("cpu")


def _shared_task(models: Sequence[saved.SavedModel]) -> Task:
    """Return the task that fused models have in common. Only some may carry statistics of their training poses."""
    tasks = [model.task.model_copy(update={"poses": None}) for model in models]
    if any(task != tasks[0] for task in tasks):
        raise HarnessError("The models to be fused are for different data.")
    return next((model.task for model in models if model.task.poses), tasks[0])


def _count_people(points: Points) -> int:
    return int(seen_joints(points).any(axis=(1, 2)).sum())


class Recogniser:
    def __init__(
        self,
        models: Sequence[saved.SavedModel],
        weights: Sequence[float],
        device: torch.device,
        precision: Precision | None = None,
        trust_input: bool = False,
    ) -> None:
        self.models = models
        self.device = device
        self.task = _shared_task(models)
        self.weights = [weight / sum(weights) for weight in weights]
        self.features = [Features(self.task, model.recipe, device) for model in models]
        self.checks = Checks(self.task, [model.recipe for model in models], trust_input)
        self._dtypes = [choose_dtype(precision or model.recipe.train.precision, device) for model in models]
        # The kernels are proved and compiled for a training's precision. Doing that here would outlast most inputs.
        self._use_kernels = precision is None and all(kernels_are_proved(m.recipe, m.task, device) for m in models)
        for model in models:
            model.network.to(device)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    def predict(self, points: ArrayLike) -> Prediction:
        """Label one clip, (frames, joints, channels) or (people, frames, joints, channels). An unusable one is refused.

        The channels are x, y and z, or x, y and perhaps confidence for a 2D model. A missing joint is NaN.
        """
        try:
            array = as_people(np.asarray(points), "The clip")
        except ValueError as error:
            raise HarnessError(f"The clip is no regular array: {error}") from None
        joints, channels = array.shape[2:]
        known_channels = (2, 3) if self.task.planar else (3, 4)
        if joints != len(self.task.layout.joints) or channels not in known_channels:
            found = f"{describe_count(joints)} with {channels} channels"
            raise HarnessError(f"The clip has {found}, and the model is for {self.task}.")

        piece = Piece.starting(0, cleaned(array, self.task.planar, "The clip", layout=self.task.layout))
        if not seen_joints(piece.points).any():
            raise HarnessError("The clip has no skeleton.")
        pieces = in_steady_slots(lambda: [piece], joints, self.task.planar)
        clip = joined(pieces, "The clip", limit=None).points
        [(place, outcome)] = self._outcomes([(Place(0, "clip"), clip)], "The clip")
        if isinstance(outcome, str):
            raise HarnessError(f"The clip is unusable: {outcome} {OVERRIDE}")
        return self._prediction(place.id, outcome)

    def predict_files(self, source: Source, format: str | None = None) -> Iterator[Prediction]:
        """Label each clip of a file or folder. Input that is clearly unlike the training clips is refused."""
        name = os.fspath(source)

        def clips() -> Iterator[tuple[Place, Points]]:
            for number, recording in enumerate(self._recordings(source, format)):
                whole = joined(recording.pieces, f"{name}, clip {recording.id}")
                yield Place(number, recording.id), whole.points

        for place, outcome in self._outcomes(clips(), name):
            yield self._prediction(place.id, outcome)

    def segments(
        self, source: Source, window: int, stride: int | None = None, format: str | None = None
    ) -> Iterator[windows.Segment]:
        """Label the segments of each recording, from windows of that many frames, by default half a window apart."""
        stride = max(1, window // 2) if stride is None else stride
        if not 1 <= stride <= window <= MAX_FRAMES:
            raise HarnessError(f"A window has from 1 to {MAX_FRAMES:,} frames, and its stride from 1 to as many.")

        def clips() -> Iterator[tuple[Place, Points]]:
            for number, recording in enumerate(self._recordings(source, format)):
                for cut in windows.windows(recording.pieces, window, stride):
                    if seen_joints(cut.points).any():
                        yield Place(number, recording.id, cut.start, cut.end), cut.points

        outcomes = self._outcomes(clips(), os.fspath(source))
        for (_, id), of_recording in itertools.groupby(outcomes, key=lambda entry: (entry[0].number, entry[0].id)):
            scored = (windows.Scored(place.start, place.end, outcome) for place, outcome in of_recording)
            yield from windows.segments(id, scored, self.classes)

    def _recordings(self, source: Source, format: str | None) -> Iterator[Recording]:
        path = Path(source).expanduser()
        if not path.exists():
            raise HarnessError(f"{path} does not exist.")
        options = Options(layout=self.task.layout, model=self.task)
        return reader_for(format or detect_format(path)).recordings(path, options)

    def clip(self, points: Points) -> Points:
        """Tidy a clip as it would stand in the store that the model was trained on.

        Of too many people, the first to go are those who travel much further than anyone in training did.
        """
        trained = self.task.poses
        if trained is not None and _count_people(points) > self.task.bodies:
            furthest = max(LEAST_PASSING, MARGIN * trained.travel)
            points = without_passers_by(points, furthest, self.task.planar)
        return tidied(points, self.task.bodies, self.task.planar)

    def _tidy_each(self, clips: Iterable[tuple[Place, Points]], name: str) -> Iterator[tuple[Place, Points]]:
        """Tidy the clips of one input, and say once if people are left out."""
        has_said = False
        for place, points in clips:
            people = _count_people(points)
            if people > self.task.bodies and not has_said:
                log.warning(
                    f"{name} shows {people} people, and the model takes {self.task.bodies}. "
                    "Those who move their limbs most are used."
                )
                has_said = True
            yield place, self.clip(points)

    def _outcomes(self, clips: Iterable[tuple[Place, Points]], name: str) -> Iterator[tuple[Place, windows.Outcome]]:
        """Score each clip of one input. The results are held back until the input as a whole has passed."""
        verdict = Verdict(self.checks, name)
        held = []
        for batch in itertools.batched(self._tidy_each(clips, name), BATCH):
            held += self._score_usable(batch, verdict)
            if verdict.has_passed():
                yield from held
                held.clear()
        verdict.require_passing()
        yield from held

    def _score_usable(
        self, batch: Sequence[tuple[Place, Points]], verdict: Verdict
    ) -> list[tuple[Place, windows.Outcome]]:
        """Give each clip its probabilities, or the reason why it has none, and tell `verdict` what was found."""
        outcomes: dict[int, windows.Outcome] = {}
        usable: dict[int, Points] = {}
        for index, (place, clip) in enumerate(batch):
            if not clip.size:
                outcomes[index] = NO_SKELETON
                continue
            finding = self.checks.examine(clip)
            verdict.add(place.number, finding)
            if finding.fault == Fault.NONE:
                usable[index] = clip
            else:
                outcomes[index] = self.checks.explain([finding])
        if usable:
            outcomes.update(zip(usable, self.probabilities(list(usable.values())), strict=True))
        return [(place, outcomes[index]) for index, (place, _) in enumerate(batch)]

    @torch.inference_mode()
    def probabilities(self, clips: Sequence[Points]) -> NDArray[np.float32]:
        """Run the networks on a batch of tidy clips, without any check. Returns the fused (clips, classes)."""
        keep_freed_memory()
        people = np.array([len(clip) for clip in clips])
        occupied = np.flatnonzero(np.arange(self.task.bodies) < people[:, None])
        present = torch.as_tensor(occupied, device=self.device)
        lengths = torch.tensor([clip.shape[1] for clip in clips], device=self.device)
        raw = padded(clips, self.task.bodies).to(self.device)

        fused = torch.zeros(len(clips), len(self.classes), device=self.device)
        for model, features, dtype, weight in zip(self.models, self.features, self._dtypes, self.weights, strict=True):
            inputs = features(raw, lengths)
            with autocast(self.device, dtype), ops.gpu_kernels(self._use_kernels):
                logits = model.network(inputs, present)
            fused += weight * logits.float().softmax(dim=1)
        if not fused.isfinite().all():
            raise HarnessError("The model's scores are not finite. Are the coordinates in the units of its training?")
        return fused.cpu().numpy()

    def _prediction(self, id: str, outcome: windows.Outcome) -> Prediction:
        if isinstance(outcome, str):
            return Prediction(id, None, None, {}, reason=outcome)
        by_class = dict(zip(self.classes, outcome.tolist(), strict=True))
        return Prediction(id, self.classes[outcome.argmax()], float(outcome.max()), by_class)
