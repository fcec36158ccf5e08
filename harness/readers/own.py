"""Formats for users' own data, whose classes, skeleton and split are known only from the files."""

import math
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS, describe_count
from harness.readers.base import MissingDataset, Options, Points, Reader, Recording, Skipped
from harness.readers.parts import Part, walk
from harness.readers.zeros import zeros_that_mean_missing
from harness.skeleton import MAX_JOINTS, Layout, plain_name

MAX_PEOPLE = 100  # in one clip
MAX_VALUE = 1e7  # pixels, millimetres and metres all stay far below
INVISIBLE = re.compile(r"[\x00\u200b\ufeff]|\x1b\[[0-9;]*m")  # NUL, zero-width spaces and terminal colours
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
    has_scores = True  # whether 2D poses come with confidences

    def __init__(self, source: str, options: Options) -> None:
        self.people = options.people or self.people
        super().__init__(source, options)
        self._require_third_obeyed()

    def _require_third_obeyed(self) -> None:
        """Refuse `third` where the files themselves say otherwise."""
        if not self.planar:
            found, meaning = "z", "x, y and z"
        elif self.has_scores:
            found, meaning = "score", "x, y and a confidence"
        else:
            found, meaning = None, "only x and y"
        if self.options.third not in (None, found):
            raise HarnessError(
                f"{self.source} has {meaning}, so its third channel cannot be read as `{self.options.third}`. "
                "Leave --third (in a study, `third:`) out."
            )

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


def spread_sample[T](items: Sequence[T], count: int) -> Sequence[T]:
    """Take at most `count` of the items, evenly spread."""
    return items[:: max(1, math.ceil(len(items) / count))]


def plain_text(text: str) -> str:
    """Give accents one spelling, since macOS and Windows store them differently, and drop what cannot be seen."""
    visible = INVISIBLE.sub("", text)
    return " ".join(unicodedata.normalize("NFC", visible).split())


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


def cleaned(
    values: NDArray[np.generic], planar: bool, where: object, first_frame: int = 0, layout: Layout | None = None
) -> Points:
    """Turn (people, frames, joints, 2 to 4) into three channels, with NaN for missing joints.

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
    coordinates = points[..., :axes]
    confidence = points[..., axes] if points.shape[-1] > axes else np.float32(1)
    missing = np.isnan(sum(np.moveaxis(coordinates, -1, 0))) | (confidence <= 0)
    missing |= np.logical_and.reduce([axis == -1 for axis in np.moveaxis(coordinates, -1, 0)])
    coordinates[missing] = np.nan
    missing |= zeros_that_mean_missing(coordinates, layout)
    result = np.empty((*points.shape[:3], 3), np.float32)
    result[..., :axes] = coordinates
    if planar:
        result[..., 2] = np.where(np.isnan(confidence), 1, confidence)
    result[missing] = np.nan
    return result
