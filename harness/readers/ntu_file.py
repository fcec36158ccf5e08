"""Parses one `.skeleton` file. The loop is compiled: the dataset is 300 million lines.

The first line counts the frames. Each frame has a line that counts its bodies. Each body has a line of
10 fields that starts with its id, the line `25`, and 25 lines of 12 fields that start with x, y and z.
"""

import codecs
from typing import NamedTuple

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.base import MAX_COORDINATE, Points, mark_missing
from harness.readers.tracks import Track

JOINTS = 25
NEWLINE, SPACE, PLUS, MINUS, POINT, ZERO, NINE = b"\n +-.09"
POWERS = 10.0 ** np.arange(300)

FINE, FRAME_COUNT, BODY_COUNT, BODY_HEADER, JOINT_COUNT, JOINT, END = range(7)
EXPECTED = {
    FRAME_COUNT: "the number of frames",
    BODY_COUNT: "the number of bodies in a frame",
    BODY_HEADER: "a body's id and 9 more fields",
    JOINT_COUNT: f"the number of joints, {JOINTS}",
    JOINT: f"a joint's 12 fields, the first three x, y and z in metres (at most {MAX_COORDINATE} either way)",
    END: "the end of the file, by the number of frames on its first line",
}

Text = NDArray[np.uint8]


class Sightings(NamedTuple):
    """A row for each body in each frame."""

    frames: NDArray[np.int64]
    ids: NDArray[np.int64]
    points: Points


def parse(content: bytes, file: str) -> list[Track]:
    """A track for each body id, in order of appearance."""
    content = content.removeprefix(codecs.BOM_UTF8)
    text = np.frombuffer(content + b"\n", np.uint8)  # the closing newline stops every scan
    most = len(text) // (JOINTS * 24) + 1  # a joint's line has at least 24 characters
    seen = Sightings(np.empty(most, np.int64), np.empty(most, np.int64), np.empty((most, JOINTS, 3), "f4"))
    count, expected, at = _scan(text, *seen)
    if expected != FINE:
        found = content[at : at + 60].split(b"\n")[0].decode(errors="replace").strip()
        cause = f"expected {EXPECTED[expected]}; " + (f"found {found!r}" if found else "the file ends here")
        raise Damaged(file, cause, line=content.count(b"\n", 0, at) + 1)
    frames, ids, points = seen.frames[:count], seen.ids[:count], mark_missing(seen.points[:count])
    visible = ~np.isnan(points[..., 0]).all(axis=1)
    rows = (visible & (ids == body) for body in dict.fromkeys(ids[visible].tolist()))
    return [Track(frames[row], points[row]) for row in rows]


@njit(cache=True, _nrt=False)
def _scan(text: Text, frames: NDArray[np.int64], ids: NDArray[np.int64], points: Points) -> tuple[int, ...]:
    """Fills the arrays. Returns their rows, then what was expected where the file departs from the format."""
    row = 0
    frame_count, line, at = _whole_number_line(text, 0, 1)
    if frame_count < 0:
        return row, FRAME_COUNT, line
    for frame in range(frame_count):
        bodies, line, at = _whole_number_line(text, at, 1)
        if bodies < 0:
            return row, BODY_COUNT, line
        for _ in range(bodies):
            ids[row], line, at = _whole_number_line(text, at, 10)
            if ids[row] < 0:
                return row, BODY_HEADER, line
            joints, line, at = _whole_number_line(text, at, 1)
            if joints != JOINTS:
                return row, JOINT_COUNT, line
            for joint in range(JOINTS):
                line = at = _next_line(text, at)
                for axis in range(3):
                    value, at = _number(text, at)
                    if abs(value) > MAX_COORDINATE:
                        return row, JOINT, line
                    points[row, joint, axis] = value
                others, at = _count_fields(text, at)
                if others != 9:
                    return row, JOINT, line
            frames[row] = frame
            row += 1
    at = _next_line(text, at)
    return row, FINE if at == len(text) - 1 else END, at


@njit(inline="always")
def _next_line(text: Text, at: int) -> int:
    """The start of the next field, on whichever line, or the closing newline."""
    while text[at] <= SPACE and at < len(text) - 1:
        at += 1
    return at


@njit(inline="always")
def _count_fields(text: Text, at: int) -> tuple[int, int]:
    """How many more fields start on this line, and where it ends."""
    rest, fields, after_space = text[at:], 0, False
    for offset, byte in enumerate(rest):  # iterating spares a check of each index's sign
        if byte == NEWLINE:
            return fields, at + offset
        fields += after_space & (byte > SPACE)
        after_space = byte <= SPACE
    return fields, at


@njit(inline="always")
def _digits(text: Text, at: int, value: float) -> tuple[float, int]:
    while ZERO <= text[uint64(at)] <= NINE:
        value = 10 * value + (text[uint64(at)] - ZERO)
        at += 1
    return value, at


@njit
def _whole_number_line(text: Text, at: int, fields: int) -> tuple[int, int, int]:
    """The next line's first field, or -1 if the line is not as asked, and the line's start and end."""
    line = at = _next_line(text, at)
    value = 0  # an integer: ids have 17 digits, too many for a float
    while ZERO <= text[at] <= NINE and at - line < 18:
        value = 10 * value + (text[at] - ZERO)
        at += 1
    whole = at > line and text[at] <= SPACE
    others, at = _count_fields(text, at)
    return value if whole and others == fields - 1 else -1, line, at


@njit(inline="always")
def _number(text: Text, at: int) -> tuple[float, int]:
    """The next field of this line and its end. Infinity stands for a field that is not a number."""
    while text[at] <= SPACE and text[at] != NEWLINE:
        at += 1
    sign = -1.0 if text[at] == MINUS else 1.0
    start = at = at + (text[at] == MINUS or text[at] == PLUS)
    if text[at] | 32 == ord("n") and text[at + 1] | 32 == ord("a") and text[at + 2] | 32 == ord("n"):
        return np.nan if text[at + 3] <= SPACE else np.inf, at + 3
    value, at = _digits(text, at, 0.0)
    digits, exponent = at - start, 0
    if text[at] == POINT:
        start = at + 1
        value, at = _digits(text, start, value)
        digits, exponent = digits + at - start, start - at
    if text[at] | 32 == ord("e"):
        start = at + 1 + (text[at + 1] == MINUS or text[at + 1] == PLUS)
        power, at = _digits(text, start, 0.0)
        exponent += int(min(power, 999)) * (-1 if text[start - 1] == MINUS else 1)
        digits *= at > start
    if digits == 0 or text[at] > SPACE or abs(exponent) >= len(POWERS):
        return np.inf, at
    return sign * (value / POWERS[-exponent] if exponent < 0 else value * POWERS[exponent]), at
