"""The npz files that CTR-GCN's scripts make of NTU RGB+D. They run to 20 GB, so they are read a clip at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.layouts import NTU
from harness.readers.base import Piece, Recording
from harness.readers.ntu import Ntu120
from harness.readers.own import OwnReader, cleaned
from harness.readers.parts import MAX_FILE_BYTES, Part

PEOPLE = 2


class CtrGcnNpz(OwnReader):
    title = "CTR-GCN npz"
    suffixes = (".npz",)
    expected = "an npz with x_train and x_test of shape (clips, frames, 150), and one-hot y_train and y_test"
    is_one_stream = True

    def discover(self) -> None:
        self.parts = self.only_file()
        for part in self.parts:
            x, y = (next(rows(part.path, f"{kind}_test"), np.empty(())) for kind in "xy")
            if x.ndim != 2 or x.shape[1] % (PEOPLE * 3) or y.ndim != 1:
                raise Damaged(part, f"expected {self.expected}")
            joints = x.shape[1] // (PEOPLE * 3)
            self.settle_layout(joints, part, NTU if joints == 25 else None)
            is_ntu = joints == 25 and len(y) in (60, 120)
            self.classes = Ntu120.classes[: len(y)] if is_ntu else tuple(map(str, range(len(y))))

    def read(self, part: Part) -> Iterator[Recording]:
        for side in ("train", "test"):
            try:
                pairs = zip(rows(part.path, f"x_{side}"), rows(part.path, f"y_{side}"), strict=True)
                for number, (x, y) in enumerate(pairs):
                    id = f"{side}_{number}"  # as in that project's score files
                    label = self.classes[y.argmax()] if np.count_nonzero(y) == 1 else None
                    people = x.reshape(len(x), PEOPLE, len(self.layout.joints), 3).swapaxes(0, 1)
                    yield Recording(id, _pieces(people, f"{part}, clip {id}"), label, {"default": side})
            except (ValueError, IndexError):
                raise Damaged(part, f"x_{side} and y_{side} do not fit each other. Expected {self.expected}") from None


def _pieces(people: NDArray[Any], where: str) -> Iterator[Piece]:
    people = people[:, : np.flatnonzero(people.any(axis=(0, 2, 3))).max(initial=0) + 1]
    lone = np.array_equal(people[0], people[1], equal_nan=True)  # NTU120 fills the second slot with a copy
    yield Piece.starting(0, cleaned(people[: 1 if lone else PEOPLE], False, where))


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
