"""Kinetics-Skeleton (Yan et al., 2018): a JSON file for each clip, with OpenPose's 18 joints in 2D."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from harness.errors import Damaged
from harness.layouts import OPENPOSE
from harness.readers.base import Points, Recording
from harness.readers.matching import by_confidence, matched
from harness.readers.own import SIDES, OwnReader, cleaned, from_folders, plain_text
from harness.readers.parts import Part, read_json


class Skeleton(BaseModel, defer_build=True):
    pose: list[float | None]
    score: list[float | None]


class Frame(BaseModel, defer_build=True):
    frame_index: int
    skeleton: list[Skeleton]


class File(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    data: list[Frame]
    label: str | None = None


class Kinetics(OwnReader):
    title = "Kinetics-Skeleton"
    suffixes = (".json",)
    expected = "JSON files of {data: [{frame_index, skeleton: [{pose, score}]}], label}"
    planar = True
    people = 2
    effort = 20

    def discover(self) -> None:
        # The published set has kinetics_train/, kinetics_val/, and a summary of the labels beside each.
        self.parts = [part for part in self.files() if not part.name.endswith("_label") or self.source.is_file()]
        self.settle_layout(len(OPENPOSE.joints), self.source, OPENPOSE)

    def read(self, part: Part) -> Iterator[Recording]:
        file, folder = read_json(part, File), part.name.partition("/")[0].lower()
        side = SIDES.get(folder.rpartition("_")[2]) if "/" in part.name else None
        label = plain_text(file.label or "") or from_folders(part.name.partition("/")[2] if side else part.name)[0]
        pieces = matched(self._frames(file, part), len(OPENPOSE.joints), planar=True)
        yield Recording(part.name, pieces, label, {"default": side} if side else {})

    def _frames(self, file: File, part: Part) -> Iterator[tuple[int, Points]]:
        frames, joints = sorted(file.data, key=lambda frame: frame.frame_index), len(OPENPOSE.joints)
        for frame in frames:
            if any((len(one.pose), len(one.score)) != (2 * joints, joints) for one in frame.skeleton):
                raise Damaged(part, f"a skeleton in frame {frame.frame_index} is not {OPENPOSE} with x, y and a score")
        values = np.full((max((len(f.skeleton) for f in frames), default=0), len(frames), joints, 3), np.nan)
        for at, frame in enumerate(frames):
            for slot, one in enumerate(frame.skeleton):
                values[slot, at, :, 0], values[slot, at, :, 1] = one.pose[::2], one.pose[1::2]
                values[slot, at, :, 2] = one.score
        points = cleaned(values, True, part, frames[0].frame_index if frames else 0)
        return ((frame.frame_index, by_confidence(points[:, at])) for at, frame in enumerate(frames))
