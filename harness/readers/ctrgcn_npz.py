"""The npz files that CTR-GCN's scripts make of NTU RGB+D. They run to 20 GB, so they are read a clip at a time."""

import itertools
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS, NTU
from harness.readers.base import Piece, Recording
from harness.readers.matching import in_steady_slots
from harness.readers.ntu import Ntu120
from harness.readers.own import OwnReader, cleaned
from harness.readers.parts import MAX_FILE_BYTES, Part
from harness.readers.third_channel import SAMPLED_CLIPS, require_scores, third_is_a_score

NTU_WIDTH = 150  # 2 people, 25 joints, 3 coordinates


class CtrGcnNpz(OwnReader):
    title = "CTR-GCN npz"
    suffixes = (".npz",)
    expected = "an npz with x_train and x_test of shape (clips, frames, 150), and one-hot y_train and y_test"
    is_one_stream = True

    def discover(self) -> None:
        self.parts = self.only_file()
        for part in self.parts:
            clips = list(itertools.islice(rows(part.path, "x_test"), SAMPLED_CLIPS))
            one_hot = next(rows(part.path, "y_test"), np.empty(()))
            if not clips or clips[0].ndim != 2 or clips[0].shape[1] % 3 or one_hot.ndim != 1:
                raise Damaged(part, f"expected {self.expected}")
            self._settle_skeleton(part, clips)
            if len(self.layout.joints) == 25 and len(one_hot) in (60, 120):
                self.classes = Ntu120.classes[: len(one_hot)]
            else:
                self.classes = tuple(map(str, range(len(one_hot))))

    def _settle_skeleton(self, part: Part, clips: list[NDArray[Any]]) -> None:
        """Find how many people and joints a frame holds. Only a layout can say, unless it is NTU's 150 numbers."""
        width = clips[0].shape[1]
        self.layout = self.options.layout or NTU
        self._slots, rest = divmod(width, 3 * len(self.layout.joints))
        if not self.options.layout and width != NTU_WIDTH:
            raise HarnessError(
                f"{part} has {width} numbers in a frame, which could be one person or several. Say which skeleton "
                f"they have with --layout (in a study, `layout:`): a file, or one of {', '.join(LAYOUTS)}."
            )
        if rest or not self._slots:
            raise HarnessError(
                f"{part} has {width} numbers in a frame, and {self.options.expecting} is {self.layout}, "
                f"which takes {3 * len(self.layout.joints)} for each person."
            )
        self.planar = third_is_a_score(clips, self.layout, self.options, part)
        if self.planar:  # then 25 joints need not be the Kinect's
            self.settle_layout(len(self.layout.joints), part)

    def read(self, part: Part) -> Iterator[Recording]:
        for side in ("train", "test"):
            try:
                pairs = zip(rows(part.path, f"x_{side}"), rows(part.path, f"y_{side}"), strict=True)
                for number, (x, y) in enumerate(pairs):
                    id = f"{side}_{number}"  # as in that project's score files
                    label = self.classes[y.argmax()] if np.count_nonzero(y) == 1 else None
                    people = x.reshape(len(x), self._slots, len(self.layout.joints), 3).swapaxes(0, 1)
                    yield Recording(id, self._pieces(people, f"{part}, clip {id}"), label, {"default": side})
            except (ValueError, IndexError):
                raise Damaged(part, f"x_{side} and y_{side} do not fit each other. Expected {self.expected}") from None

    def _pieces(self, people: NDArray[Any], where: str) -> Iterator[Piece]:
        last_frame = np.flatnonzero(people.any(axis=(0, 2, 3))).max(initial=0)
        people = people[:, : last_frame + 1]
        if len(people) == 2 and np.array_equal(people[0], people[1], equal_nan=True):
            people = people[:1]  # NTU120 fills the second slot with a copy
        if self.planar:
            require_scores(people, self.options, where)
        piece = Piece.starting(0, cleaned(people, self.planar, where, layout=self.layout))
        if self.layout.matches(NTU) and not self.planar:  # the benchmark's order stands
            yield piece
        else:
            yield from in_steady_slots(lambda: [piece], len(self.layout.joints), self.planar)


def rows(path: Path, name: str) -> Iterator[NDArray[Any]]:
    """An array of an npz, along its first axis."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            (count, *shape), fortran, dtype = header(file)
            size = math.prod(shape) * dtype.itemsize
            if fortran or dtype.kind not in "fiub" or size > MAX_FILE_BYTES:
                raise Damaged(path, f"{name} should be numbers in C order, under {MAX_FILE_BYTES >> 20} MiB a clip")
            for _ in range(count):
                yield np.frombuffer(file.read(size), dtype).reshape(shape)
    except KeyError:
        raise Damaged(path, f"it has no {name}. Expected {CtrGcnNpz.expected}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise Damaged(path, f"it is not a whole npz file ({error})") from None
