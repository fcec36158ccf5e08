"""NumPy arrays, a file for each clip and a folder for each class."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.readers.base import PIECE, Piece, Recording
from harness.readers.own import OwnReader, cleaned, from_folders
from harness.readers.parts import Part

SHAPES = "(frames, joints, channels) or (people, frames, joints, channels), with 2, 3 or 4 channels"


class Npy(OwnReader):
    title = "NumPy"
    suffixes = (".npy",)
    expected = "a folder for each class, with a .npy file for each clip"

    def discover(self) -> None:
        self.parts = self.files()
        for part in self.parts:
            with suppress(Damaged):  # it is named when its turn comes
                first = _open(part)
                if (len(first), first.shape[3]) == (3, 2) and not (self.options.people or self.options.model):
                    raise HarnessError(
                        f"{part} has the shape {first.shape}. If that is ST-GCN's (channels, frames, joints, people), "
                        "swap its first and last axes. If it is three people in 2D, add --people 3."
                    )
                self.settle_layout(first.shape[2], part)
                self.planar = first.shape[3] == 2 or (first.shape[3] == 3 and self.third_is_a_score(first[:, :PIECE]))
                self._channels = first.shape[3]
                if np.any(np.abs(first[:, :PIECE]) > 0):
                    return
        if self.parts and not hasattr(self, "_channels"):
            self.settle_layout(_open(self.parts[0]).shape[2], self.parts[0])

    def read(self, part: Part) -> Iterator[Recording]:
        _, frames, joints, channels = _open(part).shape
        if (joints, channels) != (len(self.layout.joints), self._channels):
            expected = f"{self.layout} with {self._channels}"
            raise Damaged(part, f"it has {joints} joints with {channels} channels, and the others are {expected}")
        pieces = (
            # Mapped anew for each piece, so that the pages of a long recording do not pile up.
            Piece.starting(at, cleaned(_open(part)[:, at : at + PIECE], self.planar, part, at))
            for at in range(0, frames, PIECE)
        )
        label, sides = from_folders(part.name)
        yield Recording(part.name, pieces, label, sides)


def _open(part: Part) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(part.path, mode="r")
    except (ValueError, EOFError) as error:
        cause = (
            "it holds Python objects, which are not read because that can run code"
            if "objects" in str(error)
            else error
        )
        raise Damaged(part, f"not a whole .npy array of numbers: {cause}") from None
    return as_people(array, part)


def as_people(array: NDArray[Any], where: object) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.shape[-1] not in (2, 3, 4) or array.dtype.kind not in "fiu":
        raise Damaged(where, f"it is {array.dtype} of shape {array.shape}. Expected numbers of shape {SHAPES}")
    if array.ndim == 4 and array.shape[1] <= 4 and len(array) > 4 * array.shape[1]:
        raise Damaged(where, f"it has the shape {array.shape}, with frames before people. Swap its first two axes")
    return np.asarray(array if array.ndim == 4 else array[None])
