import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import Damaged
from harness.readers.ntu_file import parse
from tests.helpers import ntu_text, person

TEXT = ntu_text([{1: pose} for pose in person(2)])


@given(
    bodies=st.lists(st.sets(st.integers(0, 3)), max_size=5),
    seed=st.integers(0, 99),
    number=st.sampled_from([str, "{:.7g}".format, "{:.6E}".format, "{:+.12f}".format]),
    newline=st.sampled_from(["\n", "\r\n", " \n", "\n\n"]),
    start=st.sampled_from(["", "\ufeff"]),
    closed=st.booleans(),
)
def test_what_is_written_is_read(bodies, seed, number, newline, start, closed):
    """The ids differ in their 17th digit, which a float would lose."""
    frames = [{id: person(1, seed + 7 * t + id)[0] * 10.0 ** -(seed % 7) for id in ids} for t, ids in enumerate(bodies)]
    text = start + ntu_text(frames, number, newline)
    tracks = parse((text if closed else text.rstrip()).encode(), "file")
    ids = list(dict.fromkeys(id for frame in frames for id in frame))
    for id, track in zip(ids, tracks, strict=True):
        assert track.frames.tolist() == [t for t, frame in enumerate(frames) if id in frame]
        written = [[[float(number(x)) for x in joint] for joint in frames[t][id]] for t in track.frames]
        np.testing.assert_array_equal(track.points, np.float32(written))


def test_zero_and_nan_joints_are_missing():
    pose = person(1)[0]
    pose[3], pose[4, 1] = 0, np.nan
    [track] = parse(ntu_text([{1: pose, 2: np.zeros((25, 3))}]).encode(), "file")
    assert np.isnan(track.points[0]).all(axis=1).nonzero()[0].tolist() == [3, 4]


@given(st.integers(0, len(TEXT) - 3))
def test_a_file_cut_anywhere_is_damaged(length):
    with pytest.raises(Damaged, match=r"file, line \d+: expected"):
        parse(TEXT[:length].encode(), "file")


@given(st.integers(0, len(TEXT)), st.binary(min_size=1, max_size=4))
def test_stray_bytes_give_an_error_or_a_whole_clip(at, junk):
    try:
        tracks = parse(TEXT[:at].encode() + junk + TEXT[at:].encode(), "file")
    except Damaged as error:
        assert "line" in str(error)
    else:
        assert sum(len(track.frames) for track in tracks) == 2


@pytest.mark.parametrize(
    ("line", "replacement", "message"),
    [
        (1, "1", "line 30: expected the end of the file"),
        (1, "3", "line 58: expected the number of bodies in a frame; the file ends here"),
        (4, "17", "line 4: expected the number of joints, 25; found '17'"),
        *((9, f"0.1 {y} 3 1 1 1 1 1 1 1 1 2", "line 9: expected a joint") for y in ("abc", "0,2", "inf", "1e30", "1e")),
        (9, "0.1 0.2 3", "line 9: expected a joint"),
    ],
)
def test_damage_is_named_with_its_line(line, replacement, message):
    lines = TEXT.splitlines()
    lines[line - 1] = replacement
    with pytest.raises(Damaged, match=message):
        parse(("\n".join(lines) + "\n").encode(), "file")
