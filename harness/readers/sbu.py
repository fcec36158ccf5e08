"""SBU Kinect Interaction (Yun et al., 2012): `<set>/<class>/<take>/skeleton_pos.txt`."""

import re
from collections.abc import Iterator

import numpy as np

from harness.layouts import SBU
from harness.readers.base import MAX_COORDINATE, Clip, Points, Reader, Skipped, mark_missing
from harness.readers.parts import Part, unique, walk
from harness.readers.table import read_table

PATH = re.compile(r"(?:^|/)(s\d\ds\d\d)/(0[1-8])/(\d+)/skeleton_pos\.txt$")
TEST_SETS = {
    "fold1": ("s01s02", "s03s04", "s05s02", "s06s04"),
    "fold2": ("s02s03", "s02s07", "s03s05", "s05s03"),
    "fold3": ("s01s03", "s01s07", "s07s01", "s07s03"),
    "fold4": ("s02s01", "s02s06", "s03s02", "s03s06"),
    "fold5": ("s04s02", "s04s03", "s04s06", "s06s02", "s06s03"),
}
# The publishers' conversion from normalised values, in thousands, which turns y upwards.
OFFSET, FACTOR = np.array([1.28, 0.96, 0]), np.array([-2.56, -1.92, 1.28])


class Sbu(Reader):
    title = "SBU Kinect Interaction"
    suffixes = (".txt",)
    layout = SBU
    classes = (
        "approaching", "departing", "kicking", "pushing", "shaking hands", "hugging", "exchanging", "punching",
    )  # fmt: skip
    splits = {fold: (282 - test, test) for fold, test in zip(TEST_SETS, (55, 52, 56, 54, 65), strict=True)}
    bodies = 2
    expected = "a folder with files like s01s02/01/001/skeleton_pos.txt"
    download = "https://www3.cs.stonybrook.edu/~kyun/research/kinect_interaction/index.html (clean version)"

    def discover(self) -> None:
        matches = ((PATH.search(file.as_posix()), file) for file in walk(self.source))
        self.parts = unique(Part.of("_".join(match.groups()), file) for match, file in matches if match)

    @classmethod
    def poses(cls, part: Part) -> Points:
        rows, _ = read_table(part.path, columns=91, delimiter=",", limit=MAX_COORDINATE, counters=1)
        normalised = mark_missing(rows[:, 1:].astype(np.float32).reshape(-1, 2, 15, 3))
        return (OFFSET + FACTOR * normalised).astype(np.float32).swapaxes(0, 1)

    def read(self, part: Part) -> Iterator[Clip | Skipped]:
        pair, action, _ = part.name.split("_")
        in_train = {fold: pair not in pairs for fold, pairs in TEST_SETS.items()}
        yield Clip(part.name, int(action) - 1, self.poses(part), in_train, subject=pair)
