"""What a reader is, and what it yields."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.errors import HarnessError
from harness.skeleton import Layout

MAX_FILE_BYTES = 256 * 2**20
MAX_COORDINATE = 1000  # metres; a depth camera sees about ten

Points = NDArray[np.float32]


@dataclass(frozen=True)
class Clip:
    id: str
    label: int
    points: Points  # (bodies, frames, joints, channels), NaN where a joint is missing
    in_train: Mapping[str, bool]  # by split; a split that is left out does not use the clip
    subject: str | None = None
    camera: str | None = None
    recording: str | None = None  # shared by clips that must not be separated, such as views of one take


class Skipped(NamedTuple):
    id: str
    kind: Literal["empty", "excluded", "uncuttable", "damaged", "missing"]
    reason: str


class Damaged(HarnessError):
    def __init__(self, file: object, cause: str, line: int | None = None) -> None:
        super().__init__(f"{file}{f', line {line}' if line else ''}: {cause}")


class MissingDataset(HarnessError):
    """The source has none of its format's files."""


class Part(NamedTuple):
    """A unit of reading, usually one file."""

    name: str
    path: Path
    size: int
    stamp: int  # changes when the content does
    member: str | None = None  # its name in the zip file at `path`

    @classmethod
    def of(cls, name: str, path: Path) -> "Part":
        stat = path.stat() if path.exists() else path.lstat()  # a broken link then fails as a damaged file does
        return cls(name, path, stat.st_size, stat.st_mtime_ns)

    def __str__(self) -> str:
        return f"{self.path}: {self.member}" if self.member else str(self.path)


class Reader(ABC):
    """Constructing one only lists the source. `read` then runs on every core, so a reader must pickle."""

    title: ClassVar[str]
    layout: ClassVar[Layout]
    classes: ClassVar[tuple[str, ...]]
    splits: ClassVar[Mapping[str, tuple[int, int] | None]]  # with the standard train and test counts
    bodies: ClassVar[float]  # in the average clip, for estimates made without the data
    expected: ClassVar[str]  # what the source should hold
    download: ClassVar[str]  # where to get it
    reads_files: ClassVar[bool] = True

    def __init__(self, source: str, exclude: Path | None = None) -> None:
        self.source = Path(source).expanduser()
        if self.reads_files and not self.source.exists():
            raise self.not_found("does not exist")
        self.parts: list[Part] = []
        self.side_files: list[Part] = []  # files besides the parts that shape the store
        self.skipped: list[Skipped] = []  # known without reading any part
        self.excluded: set[str] = set()
        if exclude:
            self.exclude_listed(exclude.expanduser())
        self.discover()
        if not self.parts:
            hint = " (if it is an archive, unpack it)" * self.source.is_file()
            raise self.not_found(f"holds no {self.title} files{hint}")

    @abstractmethod
    def discover(self) -> None:
        """Fill `parts`, in an order that depends only on their names."""

    @abstractmethod
    def read(self, part: Part) -> Iterable[Clip | Skipped]:
        """Raises Damaged."""

    def exclude_listed(self, path: Path) -> None:
        """Leave out the clips that a text file names, one to a line. Lines of prose match no clip."""
        if not path.is_file():
            raise HarnessError(f"The list of clips to exclude, {path}, does not exist.")
        self.side_files.append(Part.of(path.name, path))
        self.excluded |= {line.strip().removesuffix(".skeleton") for line in read_text(path).splitlines()}

    def not_found(self, cause: str) -> HarnessError:
        return MissingDataset(
            f"{self.source} {cause}. Expected {self.expected}.\nGet {self.title} from {self.download}\n"
            "To try the harness without any data: python -m harness.launch configs/demo.yaml"
        )


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, through links, leaving out hidden ones and what macOS adds to zips."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if real in seen:
            folders.clear()
        else:
            seen.add(real)
            base = Path(parent)
            yield from (base / name for name in sorted(files) if not name.startswith("."))


def named(files: Iterable[Path], pattern: re.Pattern[str]) -> list[Part]:
    """The files whose whole name fits the pattern."""
    return [Part.of(file.stem, file) for file in files if pattern.fullmatch(file.name)]


def unique(parts: Iterable[Part]) -> list[Part]:
    """Sorted by name, keeping the first of several copies, such as an unpacked file and its zip."""
    by_name: dict[str, Part] = {}
    for part in parts:
        first = by_name.setdefault(part.name, part)
        if first.size != part.size:
            raise HarnessError(f"{first} and {part} are different files for {part.name}. Remove one.")
    return sorted(by_name.values())


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Damaged(path, "it is not UTF-8 text") from None


def class_names(name: str) -> tuple[str, ...]:
    return tuple(read_text(Path(__file__).parent / "classes" / f"{name}.txt").splitlines())


def mark_missing(points: Points) -> Points:
    """Kinect writes 0 0 0 for a joint that it did not see. Make those, and any with a NaN, all NaN."""
    x, y, z = np.moveaxis(points, -1, 0)
    points[((x == 0) & (y == 0) & (z == 0)) | np.isnan(x + y + z)] = np.nan
    return points


def drop_empty(points: Points) -> Points:
    """Without the bodies that never appear and the frames in which nobody does."""
    seen = np.asarray(~np.isnan(points[..., 0]).all(axis=2))
    return points if seen.all() else points[seen.any(axis=1)][:, seen.any(axis=0)]
