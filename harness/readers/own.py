"""Formats for users' own data, whose classes, skeleton and split are known only from the files."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS, describe_count
from harness.readers.base import MissingDataset, Options, Points, Reader, Recording, Skipped
from harness.readers.parts import Part, walk
from harness.skeleton import MAX_JOINTS, Layout, plain_name

MAX_PEOPLE = 100  # in one clip
MAX_VALUE = 1e7  # pixels, millimetres and metres all stay far below
SIDES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}


class OwnReader(Reader):
    """`read` yields recordings, and preparation settles classes and splits once it has seen them all."""

    is_benchmark = False
    splits = {"default": None}
    classes: tuple[str, ...] = ()  # or all their names, where a format numbers them

    def __init__(self, source: str, options: Options) -> None:
        self.people = options.people or self.people
        super().__init__(source, options)

    @abstractmethod
    def read(self, part: Part) -> Iterator[Recording | Skipped]: ...

    def files(self) -> list[Part]:
        """Those with the format's suffix, named by their path below the source; or the source, if it is a file."""
        if self.source.is_file():
            return [Part.of(self.source.stem, self.source)]
        found = (file for file in walk(self.source) if file.suffix.lower() in self.suffixes)
        return [Part.of(plain_text(file.relative_to(self.source).with_suffix("").as_posix()), file) for file in found]

    def only_file(self) -> list[Part]:
        """For formats that hold a whole dataset in one."""
        if len(found := self.files()) > 1:
            raise HarnessError(f"{self.source} holds several {self.title} files, such as {found[0].path}. Name one.")
        return found

    def settle_layout(self, joints: int, where: object, usual: Layout | None = None) -> None:
        """For formats that only count their joints. `usual` is the one that the count surely means."""
        if joints > MAX_JOINTS:
            raise Damaged(where, f"it has {joints:,} joints, and the limit is {MAX_JOINTS:,}")
        layout = self.options.layout or usual
        if layout is None:
            raise NeedsLayout(
                f"{where} has {describe_count(joints)}. Say which skeleton that is with --layout (in a study, "
                f"`layout:`): a file, or one of {', '.join(LAYOUTS)}. `harness init` can draft the file.",
                [f"joint{number}" for number in range(joints)],
                named=False,
            )
        self.layout = layout
        if joints != len(layout.joints):
            raise HarnessError(f"{where} has {describe_count(joints)}, and {self.options.expecting} is {layout}.")

    def third_is_a_score(self, points: NDArray[np.generic]) -> bool:
        """For arrays of three channels, which do not say. A model's input gets the benefit of the doubt."""
        if self.options.third:
            return self.options.third == "score"
        values = points.astype(np.float32)
        third, in_pixels = values[..., 2], bool((np.abs(values[..., :2]) > 20).any())
        if self.options.model and self.options.model.planar:
            return not ((third < 0) | (third > (100 if in_pixels else 1.5))).any()
        could_be = not ((third < 0) | (third > 1.5)).any() and bool((third > 0).any())
        is_for_images = self.layout in LAYOUTS.values() and self.layout.up == "-y"
        return could_be and not self.options.model and (in_pixels or is_for_images)

    def not_found(self, cause: str) -> HarnessError:
        return MissingDataset(f"{self.source} {cause}. Expected {self.expected}.")

    @classmethod
    def recordings(cls, source: Path, options: Options) -> Iterator[Recording]:
        reader = cls(str(source), options)
        options.require_suits(reader.layout, reader.planar, source)
        for entry in (entry for part in reader.parts for entry in reader.read(part)):
            if isinstance(entry, Skipped):
                raise HarnessError(entry.reason)
            yield entry


class NeedsLayout(HarnessError):
    def __init__(self, message: str, joints: list[str], named: bool) -> None:
        super().__init__(message)
        self.joints, self.named = joints, named


def plain_text(text: str) -> str:
    """One spelling for accents, which macOS and Windows store differently, and no stray spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def natural(text: str) -> list[str | tuple[int, str]]:
    """A sort key that puts clip2 before clip10."""
    pieces = re.split(r"([0-9]+)", text.casefold())
    return [*((len(piece.lstrip("0")), piece.lstrip("0")) if at % 2 else piece for at, piece in enumerate(pieces))]


def from_folders(name: str) -> tuple[str | None, dict[str, str]]:
    """The label and the side of a clip that is named by its path: [train/]class/.../clip."""
    folders = name.split("/")[:-1]
    named = [SIDES.get(re.sub(r"_?(set|data)$", "", plain_name(folder))) for folder in folders]
    sides = [side for side in named[:2] if side]
    labels = [folder for folder, side in zip(folders, named, strict=True) if not side]
    return next(iter(labels), None), {"default": sides[0]} if sides else {}


def cleaned(values: NDArray[np.generic], planar: bool, where: object, first_frame: int = 0) -> Points:
    """(people, frames, joints, 2 to 4) as three channels with NaN for missing joints.

    The channels are x and y, then z unless `planar`, then a confidence or nothing.
    """
    if values.shape[0] > MAX_PEOPLE:
        raise Damaged(where, f"it has {values.shape[0]:,} people, and the limit is {MAX_PEOPLE}")
    with np.errstate(over="ignore"):
        points = values.astype(np.float32)
    if (np.abs(points) > MAX_VALUE).any():
        person, frame, joint, channel = np.argwhere(np.abs(points) > MAX_VALUE)[0]
        value = values[person, frame, joint, channel]
        raise Damaged(
            where, f"joint {joint} of frame {first_frame + frame} has the value {value:g}, which is out of range"
        )
    axes = 2 if planar else 3
    coordinates, confidence = points[..., :axes], points[..., axes] if points.shape[-1] > axes else np.float32(1)
    missing = np.isnan(sum(np.moveaxis(coordinates, -1, 0))) | (confidence <= 0)
    missing |= np.logical_and.reduce([axis == -1 for axis in np.moveaxis(coordinates, -1, 0)])
    missing |= _zeros_that_mean_missing(coordinates, missing)
    result = np.empty((*points.shape[:3], 3), np.float32)
    result[..., :axes] = coordinates
    if planar:
        result[..., 2] = np.where(np.isnan(confidence), 1, confidence)
    result[missing] = np.nan
    return result


def _zeros_that_mean_missing(coordinates: Points, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Trackers write zeros for a joint that they did not see, but centred data has a real joint there.

    So zeros count as missing where the origin lies well outside the rest of the pose, or where there is no rest.
    """
    zero = np.logical_and.reduce([axis == 0 for axis in np.moveaxis(coordinates, -1, 0)])
    affected = zero.any(axis=2)
    rest = np.where((zero | missing)[affected][..., None], np.nan, coordinates[affected])
    low, high = np.fmin.reduce(rest, axis=1), np.fmax.reduce(rest, axis=1)
    margin = (high - low).max(axis=1, keepdims=True, initial=0) / 2
    # Pixels are never negative, so a pose close to the corner of its image is not taken for a centred one.
    centred = ((low - margin <= 0) & (high + margin >= 0)).all(axis=1) & (low < 0).any(axis=1)
    zero[affected] &= ~centred[:, None]
    return zero
