"""A recording of any length as overlapping windows, and their scores as segments. Both stream."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.readers.base import Piece, Points
from harness.readers.tidying import joined


@dataclass(frozen=True)
class Segment:
    """A stretch of a recording, in the file's own frame numbers. `end` is the first frame after it."""

    id: str
    label: str
    probability: float
    start: int
    end: int


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    points: Points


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


def segments(
    id: str, scored: Iterable[tuple[Window, NDArray[np.float32]]], classes: Sequence[str]
) -> Iterator[Segment]:
    """Each frame takes the mean scores of the windows over it. Neighbours with the same best class are one segment."""
    current: Segment | None = None
    for start, end, scores in _stretches(scored):
        label, probability = classes[int(scores.argmax())], float(scores.max())
        if current and (current.label, current.end) == (label, start):
            mean = np.average([current.probability, probability], weights=[start - current.start, end - start])
            current = Segment(id, label, float(mean), current.start, end)
        else:
            yield from [current] if current else []
            current = Segment(id, label, probability, start, end)
    yield from [current] if current else []


def _stretches(scored: Iterable[tuple[Window, NDArray[np.float32]]]) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
    """The runs of frames that lie under the same windows."""
    over: deque[tuple[int, NDArray[np.float32]]] = deque()  # each one's end and scores
    at = 0

    def until(limit: float) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
        nonlocal at
        while over and at < limit:
            end = int(min(over[0][0], limit))
            yield at, end, np.mean([scores for _, scores in over], axis=0)
            at = end
            while over and over[0][0] <= at:
                over.popleft()

    for window, scores in scored:
        yield from until(window.start)
        at = window.start
        over.append((window.end, scores))
    yield from until(np.inf)
