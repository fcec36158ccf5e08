import numpy as np

from harness.readers.tracks import Track, choose_actors
from tests.helpers import person


def track(frames, **shape):
    return Track(np.array(frames), person(len(frames), seed=len(frames), **shape))


def assert_slots(tracks, *slots):
    points = choose_actors(tracks)
    expected = np.full_like(points, np.nan)
    for slot, members in enumerate(slots):
        for member in members:
            expected[slot, member.frames] = member.points
    np.testing.assert_array_equal(points, expected)


def test_a_lone_track_is_kept_however_short_or_wide():
    lone = track(range(3), width=2)
    assert_slots([lone], [lone])


def test_tracks_of_eleven_frames_are_ghosts():
    actor, ghost, other = track(range(30), height=2), track(range(11)), track(range(12))
    assert_slots([ghost, other, actor], [actor], [other])


def test_the_longest_stays_if_all_are_short():
    longest = track(range(9))
    assert_slots([track(range(4)), longest], [longest])


def test_wide_tracks_are_ghosts_but_never_the_last():
    actor, table, chair = track(range(20)), track(range(21), width=3), track(range(22), width=3)
    assert_slots([table, actor], [actor])
    assert_slots([table, chair], [chair])


def test_noisy_frames_do_not_count_as_motion():
    calm, lively = track(range(20), height=0.5), track(range(21), height=1)
    calm.points[:8, :, 0] *= 50
    assert_slots([calm, lively], [lively], [calm])


def test_a_new_id_continues_a_slot_and_a_third_person_is_dropped():
    first, renamed = track(range(15), height=4), track(range(15, 40), height=3)
    second, third = track(range(40), height=2), track(range(5, 35), height=1)
    assert_slots([third, second, renamed, first], [first, renamed], [second])


def test_a_gap_does_not_shift_a_track():
    whole, gappy = track(range(30), height=2), track([*range(10), *range(20, 30)])
    assert_slots([whole, gappy], [whole], [gappy])
