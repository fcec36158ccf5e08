"""PKU-MMD part I (Liu et al., 2017): untrimmed videos, cut into clips by their label files."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from harness.errors import Damaged, HarnessError
from harness.layouts import NTU
from harness.readers.base import MAX_COORDINATE, Clip, Points, Reader, Skipped, class_names, mark_missing
from harness.readers.parts import Part, named, read_text, unique, walk
from harness.readers.table import read_table

VIDEO = re.compile(r"\d{4}-[LMR]")
SPLIT_FILES = {"xsub": "cross-subject.txt", "xview": "cross-view.txt"}


class PkuMmd(Reader):
    title = "PKU-MMD"
    suffixes = (".txt",)
    layout = NTU
    classes = class_names("pku_mmd")
    # The label files have one more training row in each, which ends before it starts.
    splits = {"xsub": (18_840, 2_704), "xview": (14_356, 7_188)}
    bodies = 1 + 8 / 51
    expected = "a folder with skeleton and label files like 0002-L.txt, cross-subject.txt and cross-view.txt"
    download = "https://www.icst.pku.edu.cn/struct/Projects/PKUMMD.html"

    def discover(self) -> None:
        files = list(walk(self.source))
        videos = named(files, re.compile(VIDEO.pattern + r"\.txt"))
        label_folders = _label_folders(videos)
        self.labels = {part.name: part for part in unique(p for p in videos if p.path.parent in label_folders)}
        self.parts = unique(part for part in videos if part.path.parent not in label_folders)
        self.side_files += self.labels.values()
        self.in_train: dict[str, dict[str, bool]] = {}
        for split, name in SPLIT_FILES.items() if self.parts else ():
            path = next((file for file in files if file.name == name), None)
            if path is None:
                raise HarnessError(f"{self.source} has no {name}. Expected {self.expected}.")
            self.side_files.append(Part.of(name, path))
            self.in_train[split] = _read_split(path)
            if unlisted := [part.name for part in self.parts if part.name not in self.in_train[split]]:
                raise HarnessError(f"{path} lists {unlisted[0]} for neither training nor testing. Is it cut short?")
        if self.parts and not self.labels:
            raise HarnessError(f"{self.source} has no label files. Expected {self.expected}.")
        absent = self.labels.keys() - {part.name for part in self.parts}
        self.skipped = [Skipped(video, "missing", "no skeleton file") for video in sorted(absent)]

    @classmethod
    def poses(cls, part: Part) -> Points:
        frames, _ = read_table(part.path, columns=150, delimiter=None, limit=MAX_COORDINATE)
        return mark_missing(frames.astype(np.float32).reshape(-1, 2, 25, 3)).swapaxes(0, 1)

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        video = part.name
        if video not in self.labels:
            yield Skipped(video, "uncuttable", "no label file")
            return
        points = self.poses(part)
        in_train = {split: sides[video] for split, sides in self.in_train.items()}
        recording, camera = video.split("-")
        for start, end, action in self._read_labels(self.labels[video].path):
            clip_id = f"{video}_{start:05}_{end:05}_{action:02}"
            if not start < end <= points.shape[1] + 1:  # some rows count the last frame from 1
                yield Skipped(clip_id, "uncuttable", f"cannot cut {start} to {end} from {points.shape[1]} frames")
            else:
                yield Clip(clip_id, action - 1, points[:, start:end], in_train, None, camera, recording)

    def _read_labels(self, path: Path) -> list[tuple[int, int, int]]:
        cuts = set()
        for row, line in zip(*read_table(path, columns=4, delimiter=",", limit=1e9), strict=True):
            if (row % 1 != 0).any() or row.min() < 0 or not 1 <= row[0] <= len(self.classes):
                raise Damaged(path, "expected whole numbers: action (1 to 51), start, end, confidence", line)
            cuts.add((int(row[1]), int(row[2]), int(row[0])))
        return sorted(cuts)


def _label_folders(videos: list[Part]) -> set[Path]:
    """Skeleton and label files have the same names, and only label rows have commas. A damaged file is outvoted."""
    votes: Counter[Path] = Counter()
    for part in videos:
        with suppress(OSError), part.path.open("rb") as file:
            votes[part.path.parent] += 1 if b"," in file.read(64) else -1 if part.size else 0
    return {folder for folder, lead in votes.items() if lead > 0}


def _read_split(path: Path) -> dict[str, bool]:
    """Each of two headings ends in a colon; the second is misspelt in most copies."""
    sections = read_text(path).split(":")
    if len(sections) != 3:
        raise HarnessError(f"{path}: expected two headings that end in ':', each followed by video names.")
    train, test = (set(VIDEO.findall(section)) for section in sections[1:])
    if train & test:
        raise HarnessError(f"{path}: {min(train & test)} is listed for both training and testing.")
    return {video: video in train for video in train | test}
