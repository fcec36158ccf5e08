"""A recording of any length as overlapping windows, and their scores as segments. Both stream."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Piece, Points
from harness.readers.tidying import joined

Outcome = NDArray[np.float32] | str  # the class probabilities, or the reason why there are none


@dataclass(frozen=True)
class Segment:
    """A stretch of a recording, in the file's own frame numbers. `end` is the first frame after it."""

    id: str
    label: str | None
    probability: float | None
    start: int
    end: int
    reason: str | None = None  # why it has no label


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    points: Points


class Scored(NamedTuple):
    """The outcome for the frames from `start` up to `end`."""

    start: int
    end: int
    outcome: Outcome


def windows(pieces: Iterable[Piece], length: int, stride: int) -> Iterator[Window]:
    """They start every `stride` frames. The last one ends with the recording, and a gap in the numbers has none."""
    held, first, start, covered = None, 0, 0, None
    for piece in (piece for piece in pieces if len(piece.frames)):
        if held is None:
            held, first, start = piece, int(piece.frames[0]), int(piece.frames[0])
        else:
            held = joined([held, piece], "a window", limit=None)
        while start + length <= held.frames[-1] + 1:
            if (following := int(held.frames[np.searchsorted(held.frames, start)])) >= start + length:
                start += ((following - start - length) // stride + 1) * stride
                continue
            yield _cut(held, start, covered := start + length)
            start += stride
        kept = min(np.searchsorted(held.frames, min(start, held.frames[-1] + 1 - length)), len(held.frames) - 1)
        held = Piece(held.frames[kept:], held.points[:, kept:])
    if held is not None and covered != (end := int(held.frames[-1]) + 1):
        yield _cut(held, max(end - length, first), end)


def _cut(piece: Piece, start: int, end: int) -> Window:
    first, last = np.searchsorted(piece.frames, [start, end])
    return Window(start, end, piece.points[:, first:last])


def segments(id: str, scored: Iterable[Scored], classes: Sequence[str]) -> Iterator[Segment]:
    """Give each frame the mean scores of the usable windows over it, and join neighbours with the same best class."""
    current: Segment | None = None
    for start, end, outcome in _stretches(scored):
        if isinstance(outcome, str):
            following = Segment(id, None, None, start, end, reason=outcome)
        else:
            following = Segment(id, classes[int(outcome.argmax())], float(outcome.max()), start, end)

        if current is None:
            current = following
        elif current.label == following.label and current.end == start:
            current = _merged(current, following)
        else:
            yield current
            current = following
    if current is not None:
        yield current


def _merged(first: Segment, second: Segment) -> Segment:
    if first.probability is None or second.probability is None:
        return replace(first, end=second.end)
    lengths = [first.end - first.start, second.end - second.start]
    probability = np.average([first.probability, second.probability], weights=lengths)
    return replace(first, end=second.end, probability=float(probability))


def _stretches(scored: Iterable[Scored]) -> Iterator[Scored]:
    """Yield the runs of frames that lie under the same windows."""
    over: deque[Scored] = deque()
    at = 0

    def until(limit: float) -> Iterator[Scored]:
        nonlocal at
        while over and at < limit:
            end = int(min(over[0].end, limit))
            yield Scored(at, end, _mean_outcome(over))
            at = end
            while over and over[0].end <= at:
                over.popleft()

    for window in scored:
        yield from until(window.start)
        at = window.start
        over.append(window)
    yield from until(np.inf)


def _mean_outcome(over: Sequence[Scored]) -> Outcome:
    """Average the usable windows. If there is none, pass on the first one's reason."""
    usable = [window.outcome for window in over if not isinstance(window.outcome, str)]
    if not usable:
        return over[0].outcome
    mean: NDArray[np.float32] = np.mean(usable, axis=0)
    return mean
