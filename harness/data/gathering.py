"""Users' own data, whose classes, split and oddities are known only once all of it has been read.

Until then the coordinates wait in a temporary file.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from harness.data.screening import Found, require_sound
from harness.data.splits import made_up_test_side
from harness.errors import HarnessError
from harness.readers.base import Clip, Recording, Skipped
from harness.readers.own import natural
from harness.readers.tidying import WIDEST_CLIP, WIDEST_POSE

BATCH_BYTES = 2**24
NARROWEST_POSE = 100  # times smaller than a typical one

log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    recording: Recording
    digest: bytes
    span: float
    travel: float
    shape: tuple[int, ...]
    offset: int


class Gathered:
    def __init__(self, entries: Iterable[object], classes: tuple[str, ...], skip_bad: bool, spool: IO[bytes]) -> None:
        self._spool, self.skipped, waiting = spool, list[Skipped](), []
        for entry in entries:
            if isinstance(entry, Found):
                waiting.append(_Waiting(entry.recording, *entry[2:], entry.points.shape, spool.tell()))
                spool.write(entry.points.tobytes())
            elif isinstance(entry, Skipped):
                self.skipped.append(entry)
        waiting.sort(key=lambda one: (natural(one.recording.id), one.recording.id))
        self._waiting = self._without_absurd(waiting, skip_bad)
        recordings = [one.recording for one in self._waiting]
        self._subjects = _one_spelling([one.subject for one in recordings])
        if repeated := [id for id, count in Counter(one.id for one in recordings).items() if count > 1]:
            raise HarnessError(f"Two clips are named {repeated[0]}. Rename one.")
        self.classes = classes or _classes(recordings)
        index = {name: label for label, name in enumerate(self.classes)}
        self._labels = np.array([index[str(one.label)] for one in recordings], np.int64)
        self.splits = list(dict.fromkeys(split for one in recordings for split in one.sides)) or ["default"]
        self._in_train = {split: self._sides(recordings, split) for split in self.splits} if recordings else {}

    def _without_absurd(self, waiting: list[_Waiting], skip_bad: bool) -> list[_Waiting]:
        typical, kept = float(np.median([one.span for one in waiting if one.span] or [np.inf])), []
        for one in waiting:
            is_odd = one.span > WIDEST_POSE * typical or 0 < one.span < typical / NARROWEST_POSE
            if not is_odd and one.travel <= WIDEST_CLIP * typical:
                kept.append(one)
                continue
            what = f"a pose that spans {one.span:.4g}" if is_odd else f"poses {one.travel:.4g} apart"
            reason = (
                f"The clip {one.recording.id} has {what}, where a typical pose spans {typical:.4g}. Is it in other "
                "units, or does a number such as -9999 stand for a missing joint? Leave those empty or NaN."
            )
            self.skipped.append(require_sound(Skipped(one.recording.id, "damaged", reason), skip_bad))
        return kept

    def _sides(self, recordings: list[Recording], split: str) -> list[bool | None]:
        """Whether each clip is for training; None if the split leaves it out."""
        sides = [one.sides.get(split) for one in recordings]
        if not any(sides):
            tested, how = made_up_test_side(self._labels, self._subjects, [one.digest for one in self._waiting])
            log.warning(f"The data names no split, so {tested.sum():,} of its clips are for testing, chosen {how}.")
            return (~tested).tolist()
        if unplaced := [one.id for one in recordings if not one.sides]:
            log.warning(
                f"{len(unplaced):,} clips are on neither side of a split and are not used, such as {unplaced[0]}."
            )
        # The harness holds out validation clips of its own, so `val` is the test side only where there is no other.
        test = "test" if "test" in sides else "val"
        return [None if side is None else side != test for side in sides]

    def batches(self) -> Iterator[list[Clip]]:
        batch, size = [], 0
        for row, one in enumerate(self._waiting):
            self._spool.seek(one.offset)
            points = np.frombuffer(self._spool.read(4 * int(np.prod(one.shape))), np.float32).reshape(one.shape)
            sides = {split: side for split, sides in self._in_train.items() if (side := sides[row]) is not None}
            batch.append(Clip(one.recording.id, int(self._labels[row]), points, sides, self._subjects[row]))
            if (size := size + points.nbytes) > BATCH_BYTES or row == len(self._waiting) - 1:
                yield batch
                batch, size = [], 0


def _one_spelling(subjects: list[str | None]) -> list[str | None]:
    """Or S01 and s01 could end on different sides."""
    first: dict[str, str] = {}
    return [subject and first.setdefault(subject.casefold(), subject) for subject in subjects]


def _classes(recordings: list[Recording]) -> tuple[str, ...]:
    classes = sorted({str(one.label) for one in recordings}, key=lambda name: (natural(name), name))
    spelt: dict[str, str] = {}
    for name in classes:
        if (other := spelt.setdefault(name.casefold(), name)) != name:
            raise HarnessError(
                f"The labels '{other}' and '{name}' differ only in case. If they are one class, spell them alike; "
                "if they are two, rename one."
            )
    return tuple(classes)
