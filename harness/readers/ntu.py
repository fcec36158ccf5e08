"""NTU RGB+D 60 (Shahroudy et al., 2016) and 120 (Liu et al., 2020), unpacked or in the publishers' zips."""

import functools
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from harness.errors import Damaged, HarnessError
from harness.layouts import NTU
from harness.readers.base import Clip, Points, Reader, Skipped, class_names
from harness.readers.parts import Part, named, unique, walk
from harness.readers.tracks import choose_actors

NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R(\d{3})A(\d{3})\.skeleton")
MISSING_LIST = re.compile(r"NTU_RGBD(120)?_samples_with_missing_skeletons.*\.txt", re.IGNORECASE)
TRAINING_SUBJECTS = frozenset({
    1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38,
    45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103,
})  # fmt: skip


class Ntu120(Reader):
    title = "NTU RGB+D 120"
    suffixes = (".skeleton",)
    layout = NTU
    classes = class_names("ntu")
    splits = {"xsub": (63_026, 50_919), "xset": (54_468, 59_477)}
    bodies = 1 + 26 / 120
    expected = "a zip of files like S001C001P001R001A001.skeleton, or a folder with such files or zips"
    download = "https://rose1.ntu.edu.sg/dataset/actionRecognition/ (the 3D skeletons)"

    def discover(self) -> None:
        files = list(walk(self.source)) if self.source.is_dir() else [self.source]
        parts = named(files, NAME)
        for archive in (file for file in files if file.suffix.lower() == ".zip"):
            parts += self._members(archive)
        self.parts = unique(part for part in parts if 1 <= int(part.name[-3:]) <= len(self.classes))
        for file in files + sorted(self.source.absolute().parent.glob("*.txt")):
            if MISSING_LIST.fullmatch(file.name):
                self.exclude_listed(file)

    def _members(self, archive: Path) -> list[Part]:
        try:
            with zipfile.ZipFile(archive) as opened:
                members = [(PurePosixPath(info.filename), info) for info in opened.infolist()]
        except zipfile.BadZipFile:
            if archive != self.source and "ntu" not in archive.name.lower():
                return []  # an unrelated file
            raise HarnessError(f"{archive} is not a whole zip file. Download it again.") from None
        return [
            Part(name.stem, archive, info.file_size, info.CRC, info.filename)
            for name, info in members
            if NAME.fullmatch(name.name)
        ]

    @classmethod
    def poses(cls, part: Part) -> Points:
        from harness.readers.ntu_file import parse  # loads Numba, which only reading needs

        return choose_actors(parse(_content(part), str(part)))

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        setup, camera, subject, repetition, action = map(int, re.findall(r"\d+", part.name))
        in_train = {"xsub": subject in TRAINING_SUBJECTS, "xview": camera != 1, "xset": setup % 2 == 0}
        yield Clip(
            part.name,
            action - 1,
            self.poses(part),
            {split: in_train[split] for split in self.splits},
            subject=f"P{subject:03}",
            camera=f"C{camera:03}",
            recording=f"S{setup:03}P{subject:03}R{repetition:03}A{action:03}",
        )


class Ntu60(Ntu120):
    title = "NTU RGB+D 60"
    classes = Ntu120.classes[:60]
    splits = {"xsub": (40_091, 16_487), "xview": (37_646, 18_932)}
    bodies = 1 + 11 / 60


def _content(part: Part) -> bytes:
    if part.member is None:
        return part.path.read_bytes()
    try:
        return _open_zip(part.path, part.path.stat().st_mtime_ns).read(part.member)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Damaged(part, f"cannot be unpacked ({error})") from None


@functools.lru_cache(maxsize=2)
def _open_zip(path: Path, modified: int) -> zipfile.ZipFile:
    """Kept open until the file is modified, because reading a directory of 56,880 entries is slow."""
    return zipfile.ZipFile(path)
