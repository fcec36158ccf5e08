"""NumPy arrays, a file for each clip and a folder for each class."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged, HarnessError
from harness.layouts import LAYOUTS
from harness.readers.axes import SMALL_GROUP, as_people, channels_come_before_people, joints_come_before_frames
from harness.readers.base import PIECE, Piece, Recording
from harness.readers.matching import in_steady_slots
from harness.readers.own import OwnReader, cleaned, from_folders, spread_sample
from harness.readers.parts import Part
from harness.readers.third_channel import SAMPLED_CLIPS, require_scores, third_is_a_score


class Npy(OwnReader):
    title = "NumPy"
    suffixes = (".npy",)
    expected = "a folder for each class, with a .npy file for each clip"

    def discover(self) -> None:
        """Settle the axes, the skeleton and the channels from a sample of the files."""
        self.parts = self.files()
        if not self.parts:
            return
        arrays = self._sampled_arrays()
        self._check_first_axis(arrays)
        self._joints_first = self._are_joints_first(arrays)
        arrays = {part: self._frames_first(array) for part, array in arrays.items()}

        [((joints, self._channels), _)] = Counter(array.shape[2:] for array in arrays.values()).most_common(1)
        usual = {part: array for part, array in arrays.items() if array.shape[2:] == (joints, self._channels)}
        self.settle_layout(joints, next(iter(usual)))
        if self._channels == 3:
            starts = [array[:, :PIECE] for array in usual.values()]
            self.planar = third_is_a_score(starts, self.layout, self.options, self.source)
        else:
            self.planar = self._channels == 2
        self.has_scores = self._channels > 2

    def _sampled_arrays(self) -> dict[Part, NDArray[Any]]:
        arrays = {}
        for part in spread_sample(self.parts, SAMPLED_CLIPS):
            with suppress(Damaged):  # it is named when its turn comes
                arrays[part] = _open(part)
        return arrays or {self.parts[0]: _open(self.parts[0])}

    def _check_first_axis(self, arrays: dict[Part, NDArray[Any]]) -> None:
        """Refuse arrays whose first axis may not be people, unless `people` says that it is."""
        if self.options.people:
            return
        swapped = [part for part, array in arrays.items() if self._looks_like_st_gcn(array)]
        if 2 * len(swapped) > len(arrays):
            shape = arrays[swapped[0]].shape
            people = "" if self.options.model else f" If it is {shape[0]} people in 2D, add --people {shape[0]}."
            raise HarnessError(
                f"{swapped[0]} has the shape {shape}. If that is ST-GCN's (channels, frames, joints, people), "
                f"swap its first and last axes.{people}"
            )
        crowded = [part for part, array in arrays.items() if len(array) > SMALL_GROUP]
        if 2 * len(crowded) > len(arrays) and not self.options.model:
            most = max(len(array) for array in arrays.values())
            raise HarnessError(
                f"{crowded[0]} has the shape {arrays[crowded[0]].shape}. If its first axis is clips, save each to a "
                f"file of its own. If it is people, say how many to keep: --people {most} (in a study, `people:`)."
            )

    def _looks_like_st_gcn(self, array: NDArray[Any]) -> bool:
        ends = (array.shape[0], array.shape[3])
        if ends == (3, 2):
            return not (self.options.model and self.options.model.planar)
        return ends == (2, 2) and channels_come_before_people(array)

    def _are_joints_first(self, arrays: dict[Part, NDArray[Any]]) -> bool:
        """Whether the arrays are (joints, frames, channels). It takes a layout, as well as the values, to say so."""
        shapes = [array.shape for array in arrays.values()]
        if len({shape[1] for shape in shapes}) == 1 and len({shape[2] for shape in shapes}) > 2:
            swapped = list(arrays)  # it is the number of frames that differs from clip to clip
        else:
            swapped = [part for part, array in arrays.items() if joints_come_before_frames(array)]
        look_swapped = 2 * len(swapped) > len(arrays)
        if self.options.layout:
            joints = len(self.options.layout.joints)
            fitting = [array for array in arrays.values() if array.shape[1] == joints]
            return look_swapped and 2 * len(fitting) > len(arrays)
        if look_swapped:
            _, joints, frames, _ = arrays[swapped[0]].shape
            names = [name for name, layout in LAYOUTS.items() if len(layout.joints) == joints]
            raise HarnessError(
                f"{swapped[0]}: its axes of frames and joints look swapped. It seems to be {joints} joints in {frames} "
                "frames, where frames are expected first. Say which is which with --layout (in a study, `layout:`): "
                f"{' or '.join([*names, 'a file'])} for {joints} joints, or a file for {frames}. "
                "Or save each array as np.swapaxes(array, -3, -2)."
            )
        return False

    def _frames_first(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.swapaxes(1, 2) if self._joints_first else array

    def read(self, part: Part) -> Iterator[Recording]:
        people, _, joints, channels = self._frames_first(_open(part)).shape
        if (joints, channels) != (len(self.layout.joints), self._channels):
            expected = f"{self.layout} with {self._channels}"
            raise Damaged(part, f"it has {joints} joints with {channels} channels, and the others are {expected}")
        read = functools.partial(self._pieces, part)
        pieces = in_steady_slots(read, joints, self.planar) if people > 1 else read()
        label, sides = from_folders(part.name)
        yield Recording(part.name, pieces, label, sides)

    def _pieces(self, part: Part) -> Iterator[Piece]:
        frames = self._frames_first(_open(part)).shape[1]
        for start in range(0, frames, PIECE):
            # Mapped anew for each piece, so that the pages of a long recording do not pile up.
            values = self._frames_first(_open(part))[:, start : start + PIECE]
            if self.planar and self._channels == 3:
                require_scores(values, self.options, part)
            yield Piece.starting(start, cleaned(values, self.planar, part, start, self.layout))


def _open(part: Part) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(part.path, mode="r")
    except (ValueError, EOFError) as error:
        cause = str(error)
        if "objects" in cause:
            cause = "it holds Python objects, which are not read because that can run code"
        raise Damaged(part, f"not a whole .npy array of numbers: {cause}") from None
    return as_people(array, part)
