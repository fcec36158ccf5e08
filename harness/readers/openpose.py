"""OpenPose's output: a JSON file for each frame, with x, y and confidence for each person."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from harness.errors import Damaged
from harness.layouts import BODY_25, OPENPOSE
from harness.readers.base import Points, Recording
from harness.readers.matching import by_confidence, matched
from harness.readers.own import OwnReader, cleaned, from_folders, plain_text
from harness.readers.parts import MAX_FILE_BYTES, Part, read_json, walk

FRAME = re.compile(r"(.*?)_?(\d{1,15})(?:_keypoints)?\.json", re.IGNORECASE)


class Person(BaseModel, defer_build=True):
    pose_keypoints_2d: list[float | None]


class Frame(BaseModel, defer_build=True):
    people: list[Person]


class OpenPose(OwnReader):
    title = "OpenPose"
    suffixes = (".json",)
    expected = "files like CLASS/CLIP/video_000000000000_keypoints.json"
    planar = True
    people = 2
    effort = 20

    def discover(self) -> None:
        """A part is the frames of one video in one folder. Its path is the folder, and its member the video."""
        if self.source.is_file():
            raise Damaged(self.source, "OpenPose writes a file for each frame, so give their folder")
        videos: dict[tuple[Path, str], list[Part]] = {}
        for file in walk(self.source):
            if found := FRAME.fullmatch(file.name):
                videos.setdefault((file.parent, found[1]), []).append(Part.of("", file))
        for (folder, video), files in videos.items():
            name = plain_text("/".join([*folder.relative_to(self.source).parts, video or "frames"]))
            size = min(MAX_FILE_BYTES, sum(file.size for file in files))  # the limit is for one file
            self.parts.append(Part(name, folder, size, sum(file.stamp for file in files), video))
        for frame in itertools.chain.from_iterable(videos.values()):
            with suppress(Damaged):
                if people := read_json(frame, Frame).people:
                    joints = len(people[0].pose_keypoints_2d) // 3
                    return self.settle_layout(joints, frame, {25: BODY_25, 18: OPENPOSE}.get(joints))
        self.layout = self.options.layout or BODY_25
        return None

    def read(self, part: Part) -> Iterator[Recording]:
        label, sides = from_folders(part.name)
        pieces = matched(self._frames(part), len(self.layout.joints), planar=True)
        yield Recording(part.name, pieces, label, sides)

    def _frames(self, part: Part) -> Iterator[tuple[int, Points]]:
        found = (FRAME.fullmatch(file.name) for file in part.path.iterdir() if not file.name.startswith("."))
        for number, name in sorted((int(match[2]), match[0]) for match in found if match and match[1] == part.member):
            file = Part.of(name, part.path / name)
            values = [person.pose_keypoints_2d for person in read_json(file, Frame).people if person.pose_keypoints_2d]
            if wrong := [len(pose) for pose in values if len(pose) != 3 * len(self.layout.joints)]:
                raise Damaged(file, f"a person has {wrong[0]} numbers, and {self.layout} needs three for each joint")
            poses = np.array(values, np.float64).reshape(len(values), 1, len(self.layout.joints), 3)
            yield number, by_confidence(cleaned(poses, True, file, number)[:, 0])
