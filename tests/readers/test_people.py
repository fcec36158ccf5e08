"""People keep their slots, and the actors are kept before the bystanders."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.layouts import SBU
from harness.readers.base import Piece
from harness.readers.matching import in_steady_slots
from harness.readers.stick_figures import ACTIONS, perform
from harness.readers.tidying import tidied
from tests.helpers import clips_of
from tests.own_files import csv_table, stored, write_csv, write_npy, write_openpose, write_pyskl

PAIRS = ["approach", "depart", "shake hands"]


def acted(action, seed=0):
    random = np.random.default_rng(seed)
    return perform(action, 0.0, random, random)


def shuffled(points, seed=0):
    """Give the people another order in each frame but the first."""
    result = points.copy()
    result[:, 1:] = np.stack(
        [np.random.default_rng([seed, at]).permutation(points[:, at]) for at in range(1, points.shape[1])], axis=1
    )
    return result


def only_clip(store):
    [points] = clips_of(store).values()
    return points


@settings(max_examples=20)
@given(st.sampled_from(PAIRS), st.integers(0, 999), st.integers(2, 50))
def test_matching_undoes_any_order(action, seed, frames_in_a_piece):
    points = acted(action, seed)
    mixed = shuffled(points, seed)
    mixed[:, 1] = points[::-1, 1]
    starts = range(0, points.shape[1], frames_in_a_piece)
    pieces = [Piece.starting(start, mixed[:, start : start + frames_in_a_piece]) for start in starts]
    found = [piece.points for piece in in_steady_slots(lambda: pieces, 15, planar=False)]
    np.testing.assert_equal(np.concatenate(found, axis=1), points)


@pytest.mark.parametrize(("format", "write"), [("npy", write_npy), ("pyskl", write_pyskl)])
def test_arrays_in_the_detectors_order_are_matched(format, write, tmp_path):
    points = acted("shake hands")
    store = stored(format, write(tmp_path / "raw.pkl", {"a": shuffled(points)}), layout="sbu")
    np.testing.assert_equal(only_clip(store), points)


def test_the_benchmarks_order_stands(tmp_path):
    points = shuffled(acted("shake hands"))
    store = stored("pyskl", write_pyskl(tmp_path / "ntu.pkl", {"S001C001P001R001A001": points}), layout="sbu")
    np.testing.assert_equal(only_clip(store), points)


@pytest.mark.parametrize(
    ("ids", "are_ranks"),
    [(["0", "1"], True), (["1", "2"], True), (["p00", "p01"], True), (["3", "7"], False), (["a", "b"], False)],
)
def test_ranks_are_matched_and_ids_stand(ids, are_ranks, tmp_path):
    points = acted("approach")
    header, *rows = csv_table({"a": shuffled(points)})
    rows = [[*row[:2], ids[int(row[2])], *row[3:]] for row in rows]
    store = stored("csv", write_csv(tmp_path / "poses.csv", [header, *rows]))
    np.testing.assert_equal(only_clip(store), points if are_ranks else shuffled(points))


def test_a_rank_moves_up_when_someone_leaves(tmp_path):
    points = acted("shake hands")
    points[0, 10:] = np.nan
    header, *rows = csv_table({"a": points})
    rows = [[*row[:2], row[2] if int(row[1]) < 10 else "0", *row[3:]] for row in rows if row[4]]
    np.testing.assert_equal(only_clip(stored("csv", write_csv(tmp_path / "poses.csv", [header, *rows]))), points)


def test_matching_makes_no_more_slots_than_the_file_has(tmp_path):
    points = shuffled(acted("shake hands"))
    points[:, 10:] += 5  # a cut to another scene
    assert only_clip(stored("npy", write_npy(tmp_path / "raw", {"a": points}), layout="sbu")).shape == points.shape


def passing_twins():
    """Two people of one shape, who pass through the same place at a fifth of their height in each frame."""
    steps = np.arange(-10.5, 11)[:, None, None] * (0.3, 0, 0)
    return np.stack([acted("wave")[0, 0] + steps, acted("wave")[0, 0] - steps]).astype(np.float32)


@pytest.mark.parametrize("order", [np.copy, shuffled])
def test_people_who_pass_each_other_do_not_bounce(order, tmp_path):
    store = stored("npy", write_npy(tmp_path / "raw", {"a": order(passing_twins())}), layout="sbu")
    np.testing.assert_equal(only_clip(store), passing_twins())


@pytest.mark.parametrize("by_frame", [True, False])
def test_people_without_frames_stay_two(by_frame, tmp_path):
    points = acted("approach")
    header, *rows = csv_table({"a": points})
    if by_frame:
        rows.sort(key=lambda row: int(row[1]))
    table = [[row[0], *row[2:]] for row in [header, *rows]]
    np.testing.assert_equal(only_clip(stored("csv", write_csv(tmp_path / "whole.csv", table))), points)
    with pytest.raises(HarnessError, match=r"which rows of its people belong together. Add a `frame` column"):
        stored("csv", write_csv(tmp_path / "gap.csv", table[:-1]))


def test_one_clip_in_two_files_needs_frames(tmp_path):
    table = [[row[0], *row[3:]] for row in csv_table({"a": acted("wave")})]
    write_csv(tmp_path / "raw/first.csv", table[:5])
    write_csv(tmp_path / "raw/second.csv", [table[0], *table[5:]])
    with pytest.raises(HarnessError, match=r"also in .*first\.csv\. Add a `frame` column"):
        stored("csv", tmp_path / "raw")


@pytest.mark.parametrize("overlap", [0, 1])
def test_a_fragment_does_not_take_its_persons_slot(overlap, tmp_path):
    random = np.random.default_rng(0)
    walker = random.uniform(50, 250, (25, 3)) + np.arange(12)[:, None, None] * (5, 0, 0)
    walker[..., 2] = 0.8
    frames = [[pose] for pose in walker.astype(np.float32)]
    for at in (3, 8):
        body, head = frames[at][0].copy(), frames[at][0].copy()
        body[:4] = 0
        head[4 + overlap :] = 0
        head[: 4 + overlap, 0] -= 3  # it fits the last frame better than the body does
        frames[at] = [head, body]
    write_openpose(tmp_path / "raw/walk", frames)
    points = only_clip(stored("openpose", tmp_path / "raw"))
    assert len(points) == 1 + overlap
    np.testing.assert_allclose(points[0, :, 4:], walker[:, 4:], rtol=1e-6)


def bystanders(points, distances):
    """People who stand at these distances, with the tracker's jitter."""
    jitter = np.random.default_rng(0).normal(0, 0.01, (len(distances), *points.shape[1:]))
    places = np.array(distances)[:, None, None, None] * (0, 0, 1)
    return (points[:1, :1] + places + jitter).astype(np.float32)


@pytest.mark.parametrize("action", ACTIONS)
def test_bystanders_do_not_displace_the_actors(action):
    points = acted(action)
    points[:, ::7, SBU.index("left_foot")] = np.nan  # the bystanders are seen better
    crowd = np.concatenate([bystanders(acted(action), [-2.5, 3, 4]), points])
    np.testing.assert_equal(tidied(crowd, people=2), points)


def test_a_ghost_and_a_distant_passer_by_lose_to_an_actor_in_2d():
    actor = acted("wave") * np.float32([100, 100, 0]) + np.float32([0, 0, 0.7])
    walker = np.resize(acted("approach")[0], actor.shape) * np.float32([25, 25, 0]) + np.float32([400, 0, 0.9])
    ghost = actor[:, :1] + np.random.default_rng(0).normal(0, (20, 20, 0), actor.shape).astype(np.float32)
    np.testing.assert_equal(tidied(np.concatenate([ghost, walker, actor]), people=1, planar=True), actor)


def test_where_nobody_moves_those_seen_most_stay():
    crowd = bystanders(acted("wave"), [0, 1, 2])
    crowd[0, 5:] = np.nan
    np.testing.assert_equal(tidied(crowd, people=2), crowd[1:])
