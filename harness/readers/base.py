"""What a reader is, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.errors import HarnessError
from harness.readers.parts import Part, read_text, require_small, walk
from harness.skeleton import Layout
from harness.task import Task

MAX_COORDINATE = 1000  # metres; a depth camera sees about ten

PIECE = 4096  # frames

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


class Piece(NamedTuple):
    """Frames that follow one another. A person keeps their slot from piece to piece."""

    frames: NDArray[np.int64]  # their numbers in the file
    points: Points

    @classmethod
    def starting(cls, frame: int, points: Points) -> "Piece":
        return cls(frame + np.arange(points.shape[1]), points)


@dataclass(frozen=True)
class Recording:
    """Poses of any length, with whatever their file says of them. Use up its pieces before asking for the next one."""

    id: str
    pieces: Iterable[Piece]
    label: str | None = None
    sides: Mapping[str, str] = field(default_factory=dict)  # train, val or test, by split
    subject: str | None = None
    clash: str | None = None  # why it cannot be trained on, although its poses are sound


@dataclass(frozen=True)
class Options:
    """How to read a source."""

    exclude: Path | None = None
    layout: Layout | None = None
    people: int | None = None
    third: Literal["z", "score"] | None = None  # what an array's third channel is
    model: Task | None = None  # that the data is read for

    @property
    def expecting(self) -> str:
        return "the model's skeleton" if self.model else "the layout"

    def require_suits(self, layout: Layout, planar: bool, source: object) -> None:
        if self.model:
            self.model.require_same_skeleton(layout, planar, source, "the model")


class Skipped(NamedTuple):
    id: str
    kind: Literal["empty", "excluded", "uncuttable", "damaged", "missing"]
    reason: str


class MissingDataset(HarnessError):
    """The source has none of its format's files."""


class Reader(ABC):
    """Constructing one only lists the source. `read` then runs on every core, so a reader must pickle."""

    title: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()
    is_benchmark: ClassVar[bool] = True  # whether the next four are known without the files
    layout: Layout
    planar: bool = False  # x, y and confidence, in place of x, y and z
    classes: tuple[str, ...]
    splits: ClassVar[Mapping[str, tuple[int, int] | None]]  # with the standard train and test counts
    bodies: ClassVar[float]  # in the average clip, for estimates made without the data
    expected: ClassVar[str]  # what the source should hold
    download: ClassVar[str]  # where to get it
    reads_files: ClassVar[bool] = True
    is_one_stream: ClassVar[bool] = False  # a part can be larger than memory, so it is read in the main process
    effort: ClassVar[int] = 1  # to read a byte, next to one of NTU's
    people: int | None = None  # the most that a clip keeps

    def __init__(self, source: str, options: Options = Options()) -> None:
        self.source, self.options = Path(source).expanduser(), options
        if "://" in source:
            raise HarnessError(f"{source}: raw files must be on this machine. Copy them here first.")
        if self.reads_files and not self.source.exists():
            raise self.not_found("does not exist")
        self.parts: list[Part] = []
        self.side_files: list[Part] = []  # files besides the parts that shape the store
        self.skipped: list[Skipped] = []  # known without reading any part
        self.excluded: set[str] = set()
        if options.exclude:
            self.exclude_listed(options.exclude.expanduser())
        self.discover()
        if self.is_benchmark and (options.people or options.third or options.layout not in (None, self.layout)):
            raise HarnessError(f"{self.title} is always {self.layout} in 3D. Leave `layout`, `people` and `third` out.")
        if not self.parts:
            hint = " (if it is an archive, unpack it)" * self.source.is_file()
            raise self.not_found(f"holds no {self.title} files{hint}")

    @abstractmethod
    def discover(self) -> None:
        """Fill `parts`, in an order that depends only on their names."""

    @abstractmethod
    def read(self, part: Part) -> Iterable[Clip | Recording | Skipped]:
        """Raises Damaged."""

    @classmethod
    def poses(cls, part: Part) -> Points:
        """Those of one file, whatever its name."""
        raise HarnessError(f"{cls.title} have no files to read.")

    @classmethod
    def recordings(cls, source: Path, options: Options) -> Iterator[Recording]:
        """For a model to label: a file, or all those of a folder. They need no labels."""
        options.require_suits(cls.layout, cls.planar, source)
        files = [file for file in walk(source) if file.suffix.lower() in cls.suffixes] if source.is_dir() else [source]
        for file in files:
            name = file.relative_to(source).with_suffix("").as_posix() if source.is_dir() else file.stem
            yield Recording(name, [Piece.starting(0, cls.poses(require_small(Part.of(name, file))))])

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


def class_names(name: str) -> tuple[str, ...]:
    return tuple(read_text(Path(__file__).parent / "classes" / f"{name}.txt").splitlines())


def mark_missing(points: Points) -> Points:
    """Kinect writes 0 0 0 for a joint that it did not see. Make those, and any with a NaN, all NaN."""
    x, y, z = np.moveaxis(points, -1, 0)
    points[((x == 0) & (y == 0) & (z == 0)) | np.isnan(x + y + z)] = np.nan
    return points
