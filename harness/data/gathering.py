"""Users' own data, whose classes, split and oddities are known only once all of it has been read.

Until then the coordinates wait in a temporary file.
"""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Literal, NamedTuple

import numpy as np

from harness.data.screening import Found, require_sound
from harness.data.splits import choose_test_clips, choose_test_subjects
from harness.data.subjects import unify_subjects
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
    """All the clips of a source, with their classes, subjects and splits settled."""

    def __init__(self, entries: Iterable[object], classes: tuple[str, ...], skip_bad: bool, spool: IO[bytes]) -> None:
        self._spool = spool
        self._skip_bad = skip_bad
        self.skipped: list[Skipped] = []
        waiting = self._without_absurd(self._spooled(entries))
        self.splits = list(dict.fromkeys(split for one in waiting for split in one.recording.sides))
        has_split = bool(self.splits)
        if not has_split:
            self.splits = ["default"]
            waiting = self._without_blank_subjects(waiting)
        self._waiting = waiting

        recordings = [one.recording for one in waiting]
        if repeated := [id for id, count in Counter(one.id for one in recordings).items() if count > 1]:
            raise HarnessError(f"Two clips are named {repeated[0]}. Rename one.")
        self._subjects = unify_subjects(one.subject for one in recordings)
        self.classes = classes or _classes(recordings)
        index = {name: label for label, name in enumerate(self.classes)}
        self._labels = np.array([index[str(one.label)] for one in recordings], np.int64)

        self.methods: dict[str, Literal["given", "subject", "class"]] = {}  # how each split was made
        self._in_train: dict[str, list[bool | None]] = {}  # by split; None for a clip that the split leaves out
        if has_split:
            self._take_given_splits(recordings)
        elif recordings:
            self._make_split()

    def _spooled(self, entries: Iterable[object]) -> list[_Waiting]:
        """Write the coordinates to the temporary file, and return the clips in the order of their names."""
        waiting = []
        for entry in entries:
            if isinstance(entry, Found):
                offset = self._spool.tell()
                self._spool.write(entry.points.tobytes())
                shape = entry.points.shape
                waiting.append(_Waiting(entry.recording, entry.digest, entry.span, entry.travel, shape, offset))
            elif isinstance(entry, Skipped):
                self.skipped.append(entry)
        return sorted(waiting, key=lambda one: (natural(one.recording.id), one.recording.id))

    def _reject(self, clip: _Waiting, reason: str) -> None:
        """Stop with the reason or, if damaged clips may be left out, note it."""
        self.skipped.append(require_sound(Skipped(clip.recording.id, "damaged", reason), self._skip_bad))

    def _without_absurd(self, waiting: list[_Waiting]) -> list[_Waiting]:
        """Reject the clips whose size is far from that of the others."""
        typical = float(np.median([one.span for one in waiting if one.span] or [np.inf]))
        kept = []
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
            self._reject(one, reason)
        return kept

    def _without_blank_subjects(self, waiting: list[_Waiting]) -> list[_Waiting]:
        """Reject the clips that name no subject where others do. Either side could hold that person's other clips."""
        subjects = unify_subjects(one.recording.subject for one in waiting)
        if not any(subjects):
            return waiting
        kept = []
        for one, subject in zip(waiting, subjects, strict=True):
            if subject:
                kept.append(one)
                continue
            written = f" ('{one.recording.subject}' counts as none)" if one.recording.subject else ""
            reason = (
                f"The clip {one.recording.id} has no subject{written}, although other clips have one. "
                "Its person could end up in both training and testing, so name its subject."
            )
            self._reject(one, reason)
        return kept

    def _make_split(self) -> None:
        """Set about a fifth of the clips aside for testing: whole subjects if there are several."""
        if len(set(self._subjects)) > 1:
            self.methods["default"] = "subject"
            tested = choose_test_subjects(self._labels, self._subjects)
            how = "by subject"
        else:
            self.methods["default"] = "class"
            tested = choose_test_clips(self._labels, [one.digest for one in self._waiting])
            why = "there is only one subject" if any(self._subjects) else "subjects are not known"
            how = f"within each class, since {why}"
        log.warning(f"The data names no split, so {tested.sum():,} of its clips are for testing, chosen {how}.")
        self._in_train["default"] = (~tested).tolist()

    def _take_given_splits(self, recordings: list[Recording]) -> None:
        if unplaced := [one.id for one in recordings if not one.sides]:
            log.warning(
                f"{len(unplaced):,} clips are on neither side of a split and are not used, such as {unplaced[0]}."
            )
        for split in self.splits:
            sides = [one.sides.get(split) for one in recordings]
            # The harness holds out validation clips of its own, so `val` is the test side only where there is no other.
            test = "test" if "test" in sides else "val"
            self.methods[split] = "given"
            self._in_train[split] = [None if side is None else side != test for side in sides]

    def batches(self) -> Iterator[list[Clip]]:
        """Read the clips back, a few megabytes at a time."""
        batch = []
        size = 0
        for row, one in enumerate(self._waiting):
            self._spool.seek(one.offset)
            points = np.frombuffer(self._spool.read(4 * int(np.prod(one.shape))), np.float32).reshape(one.shape)
            sides = {split: side for split, sides in self._in_train.items() if (side := sides[row]) is not None}
            batch.append(Clip(one.recording.id, int(self._labels[row]), points, sides, self._subjects[row]))
            size += points.nbytes
            if size > BATCH_BYTES or row == len(self._waiting) - 1:
                yield batch
                batch = []
                size = 0


def _classes(recordings: list[Recording]) -> tuple[str, ...]:
    """List the labels in natural order, refusing two that are probably spellings of one."""
    classes = sorted({str(one.label) for one in recordings}, key=lambda name: (natural(name), name))
    for name, following in itertools.pairwise(classes):
        if natural(name) == natural(following):
            raise HarnessError(
                f"The labels '{name}' and '{following}' differ only in case or in leading zeros. "
                "If they are one class, spell them alike; if they are two, rename one."
            )
    return tuple(classes)
