import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harness.inference.windows import Scored, segments, windows
from harness.readers.base import Piece

FRAMES = st.lists(st.integers(0, 80), min_size=1, unique=True).map(sorted)
SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 20)).map(lambda pair: (max(pair), min(pair)))


def pieces(frames, size):
    """Each frame's coordinates are its number."""
    for at in range(0, len(frames), size):
        numbers = np.array(frames[at : at + size])
        yield Piece(numbers, np.broadcast_to(numbers[None, :, None, None], (1, len(numbers), 2, 3)).astype(np.float32))


@given(FRAMES, SHAPES, st.integers(1, 30))
def test_windows_cover_every_frame_however_they_arrive(frames, shape, size):
    cut, whole = (
        [(one.start, one.end, one.points[0, :, 0, 0].tolist()) for one in windows(pieces(frames, piece), *shape)]
        for piece in (size, 100)
    )
    assert cut == whole
    assert {frame for *_, held in cut for frame in held} == set(frames)
    assert all(held == [frame for frame in frames if start <= frame < end] for start, end, held in cut)


@given(FRAMES, SHAPES)
def test_each_frame_takes_the_mean_of_its_windows(frames, shape):
    random = np.random.default_rng(0)
    scored = [Scored(window.start, window.end, random.random(3)) for window in windows(pieces(frames, 7), *shape)]
    found = [(at, one.label) for one in segments("a", scored, "xyz") for at in range(one.start, one.end)]
    over = {at: [one.outcome for one in scored if one.start <= at < one.end] for at in range(100)}
    assert found == [(at, "xyz"[np.mean(rows, axis=0).argmax()]) for at, rows in over.items() if rows]


def test_an_endless_recording_streams():
    endless = (piece for start in itertools.count(0, 10) for piece in pieces(list(range(start, start + 10)), 10))
    scored = (Scored(one.start, one.end, np.eye(2)[one.start // 40 % 2]) for one in windows(endless, 20, 20))
    assert [one.end for one in itertools.islice(segments("a", scored, "xy"), 3)] == [40, 80, 120]
