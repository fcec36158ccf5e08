"""One saved model or several fused, with the preprocessing that they were trained with."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from harness import ops
from harness.config import Precision
from harness.ensembles import members
from harness.errors import HarnessError, suggest
from harness.features import Features
from harness.files import Location, location
from harness.gpu.verdicts import kernels_are_proved
from harness.inference import windows
from harness.layouts import describe_count
from harness.machine import keep_freed_memory
from harness.models import saved
from harness.models.precision import autocast, choose_dtype
from harness.readers import reader_for
from harness.readers.base import Options, Points, Recording
from harness.readers.detection import detect_format
from harness.readers.npy import as_people
from harness.readers.own import cleaned
from harness.readers.tidying import MAX_FRAMES, WIDEST_POSE, extents, joined, tidied
from harness.study.lookup import is_study, study_models

BATCH = 16

T = TypeVar("T")
Source = str | os.PathLike[str]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    probability: float
    probabilities: dict[str, float]  # of every class


def load(
    model: Source, *, network: str | None = None, device: str | None = None, precision: Precision | None = None
) -> "Recogniser":
    """`model` is a trial's folder or model file, a fusion's file, or a study's file or output.

    `network` permits the import of your own network, by its name. The device defaults to a GPU if there is one, and
    the precision to the training's.
    """
    try:
        given: Location = location(os.fspath(model))
    except ValueError as error:
        raise HarnessError(str(error)) from None
    weights = study_models(given) if is_study(given) else members(given)
    if precision not in (None, *get_args(Precision)):
        raise HarnessError(f"Unknown precision '{precision}'. {suggest(str(precision), get_args(Precision))}")
    chosen = choose_device(device or "auto")
    return Recogniser([saved.load(file, network) for file in weights], list(weights.values()), chosen, precision)


def choose_device(name: str) -> torch.device:
    """Return the named device if it works. `auto` is a GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        trial = torch.zeros(1, device=name)
        trial.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise HarnessError(
            f"The device '{name}' cannot be used. Choose auto, cpu, cuda or cuda:N. torch says: {cause}."
        ) from None
    return trial.device


class Recogniser:
    def __init__(
        self,
        models: Sequence[saved.SavedModel],
        weights: Sequence[float],
        device: torch.device,
        precision: Precision | None = None,
    ) -> None:
        self.models, self.device, self.task = models, device, models[0].task
        if any(model.task != self.task for model in models):
            raise HarnessError("The models to be fused are for different data.")
        self.weights = [weight / sum(weights) for weight in weights]
        self.features = [Features(self.task, model.recipe, device) for model in models]
        self._dtypes = [choose_dtype(precision or model.recipe.train.precision, device) for model in models]
        # The kernels are proved and compiled for a training's precision. Doing that here would outlast most inputs.
        self._use_kernels = precision is None and all(kernels_are_proved(m.recipe, m.task, device) for m in models)
        for model in models:
            model.network.to(device)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    def predict(self, points: ArrayLike) -> Prediction:
        """One clip, as (frames, joints, channels) or (people, frames, joints, channels).

        The channels are x, y and z, or x, y and perhaps confidence for a 2D model. A missing joint is NaN.
        """
        try:
            array, task = as_people(np.asarray(points), "The clip"), self.task
        except ValueError as error:
            raise HarnessError(f"The clip is no regular array: {error}") from None
        if array.shape[2] != len(task.layout.joints) or array.shape[3] not in ((2, 3) if task.planar else (3, 4)):
            found = f"{describe_count(array.shape[2])} with {array.shape[3]} channels"
            raise HarnessError(f"The clip has {found}, and the model is for {task}.")
        for id, scores in self.scored([("clip", self.clip(cleaned(array, task.planar, "The clip"), "The clip"))]):
            return self._prediction(id, scores)
        raise HarnessError("The clip has no skeleton.")

    def predict_files(self, source: Source, format: str | None = None) -> Iterator[Prediction]:
        """Each clip of a file or folder. One that has no skeleton is left out, with a warning."""

        def clips() -> Iterator[tuple[str, Points]]:
            for recording in self._recordings(source, format):
                where = f"{os.fspath(source)}, clip {recording.id}"
                if not (clip := self.clip(joined(recording.pieces, where).points, where)).size:
                    log.warning(f"{where} has no skeleton, and is left out.")
                yield recording.id, clip

        return (self._prediction(id, scores) for id, scores in self.scored(clips()))

    def segments(
        self, source: Source, window: int, stride: int | None = None, format: str | None = None
    ) -> Iterator[windows.Segment]:
        """Each recording as labelled segments, from windows of that many frames, by default half a window apart."""
        stride = max(1, window // 2) if stride is None else stride
        if not 1 <= stride <= window <= MAX_FRAMES:
            raise HarnessError(f"A window has from 1 to {MAX_FRAMES:,} frames, and its stride from 1 to as many.")
        for recording in self._recordings(source, format):
            cut = windows.windows(recording.pieces, window, stride)
            clips = ((one, self.clip(one.points, f"{recording.id}, from frame {one.start}")) for one in cut)
            yield from windows.segments(recording.id, self.scored(clips), self.classes)

    def _recordings(self, source: Source, format: str | None) -> Iterator[Recording]:
        path = Path(source).expanduser()
        if not path.exists():
            raise HarnessError(f"{path} does not exist.")
        task = self.task
        options = Options(layout=task.layout, model=task)
        return reader_for(format or detect_format(path)).recordings(path, options)

    def clip(self, points: Points, where: object) -> Points:
        """As it would stand in the store that the model was trained on."""
        clip, task = tidied(points, self.task.bodies, self.task.planar), self.task
        if clip.size and task.span and any(features.normalise == "none" for features in self.features):
            span = extents(clip, task.planar)[0]
            if span and not task.span / WIDEST_POSE < span < task.span * WIDEST_POSE:
                raise HarnessError(
                    f"{where}: a pose spans {span:.4g}, and those that the model was trained on about {task.span:.4g}. "
                    "Is it in other units, or does a number such as -9999 stand for a missing joint?"
                )
        return clip

    def scored(self, clips: Iterable[tuple[T, Points]]) -> Iterator[tuple[T, NDArray[np.float32]]]:
        """The class probabilities of each tidy clip that has a skeleton, with whatever came with it."""
        keep_freed_memory()
        filled = (entry for entry in clips if entry[1].size)
        while batch := list(itertools.islice(filled, BATCH)):
            keys, points = zip(*batch, strict=True)
            yield from zip(keys, self._probabilities(points), strict=True)

    @torch.inference_mode()
    def _probabilities(self, clips: Sequence[Points]) -> NDArray[np.float32]:
        lengths, slots = [clip.shape[1] for clip in clips], self.task.bodies
        padded = np.full((len(clips), slots, max(lengths), *clips[0].shape[2:]), np.nan, np.float32)
        for row, clip in zip(padded, clips, strict=True):
            row[: len(clip), : clip.shape[1]] = clip
        occupied = np.flatnonzero(np.arange(slots) < np.array([len(clip) for clip in clips])[:, None])
        raw, frames, present = (torch.as_tensor(array, device=self.device) for array in (padded, lengths, occupied))
        fused = torch.zeros(len(clips), len(self.classes), device=self.device)
        for model, features, dtype, weight in zip(self.models, self.features, self._dtypes, self.weights, strict=True):
            inputs = features(raw, frames)
            with autocast(self.device, dtype), ops.gpu_kernels(self._use_kernels):
                fused += weight * model.network(inputs, present).float().softmax(dim=1)
        if not fused.isfinite().all():
            raise HarnessError("The model's scores are not finite. Are the coordinates in the units of its training?")
        return fused.cpu().numpy()

    def _prediction(self, id: str, scores: NDArray[np.float32]) -> Prediction:
        by_class = dict(zip(self.classes, scores.tolist(), strict=True))
        return Prediction(id, self.classes[scores.argmax()], float(scores.max()), by_class)
