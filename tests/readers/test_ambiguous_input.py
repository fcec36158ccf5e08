"""What a file does not say is found from its values or asked for, and every option is obeyed or refused."""

import numpy as np
import pytest

from harness.errors import HarnessError
from harness.layouts import COCO, SBU
from harness.readers.own import cleaned
from harness.readers.stick_figures import perform
from tests.helpers import clips_of
from tests.own_files import csv_table, made_up_clips, stored, write_csv, write_kinetics, write_npy, write_pyskl

WAVE = perform("wave", 0.0, np.random.default_rng(0), np.random.default_rng(0))
HANDSHAKE = perform("shake hands", 0.0, np.random.default_rng(0), np.random.default_rng(0))
SCORED = made_up_clips(2, joints=17)
TORSO, LEFT_FOOT = SBU.index("torso"), SBU.index("left_foot")


def first_clip(store):
    return next(iter(clips_of(store).values()))


def missing_joints(points, planar=False):
    """List the joints that are missing in each frame."""
    return [np.flatnonzero(np.isnan(pose[:, 0])).tolist() for pose in cleaned(points, planar, "", layout=SBU)[0]]


@pytest.mark.parametrize("unseen", [[TORSO], [5, 11, 14]])
def test_zeros_are_missing_beside_a_joint_outside_the_image(unseen):
    points = WAVE[:, :2, :, :2] - WAVE[..., :2].min(axis=(0, 1, 2)) + 0.02
    points[:, :, unseen] = 0
    points[0, 1, 8, 0] = -0.01
    assert missing_joints(points, planar=True) == [unseen, unseen]


@pytest.mark.parametrize("frames", [[1], [0, 1, 2]])
def test_centred_poses_keep_their_centre_and_lose_an_unseen_joint(frames):
    points = WAVE[:, :3] - WAVE[:, :3, TORSO, None]
    points[0, frames, LEFT_FOOT] = 0
    assert missing_joints(points) == [[LEFT_FOOT] if frame in frames else [] for frame in range(3)]


@pytest.mark.parametrize("frames", [[0], [0, 1, 2]])
def test_a_clip_that_is_centred_on_its_first_frame_keeps_that_joint(frames):
    points = WAVE[:, :3] - WAVE[0, 0, TORSO]
    points[0, frames, LEFT_FOOT] = 0
    assert missing_joints(points) == [[LEFT_FOOT] if frame in frames else [] for frame in range(3)]


def scored_table(spelling):
    header, *rows = csv_table(SCORED, COCO, ("x", "y", "score"))
    header[6::3] = [spelling.format(joint) for joint in COCO.joints]
    return [header, *rows]


@pytest.mark.parametrize("spelling", ["{}_c", "{}_prob", "{}_vis", "{}Confidence", "conf_{}", "{} (p)", "Score.{}"])
def test_confidences_in_any_usual_spelling(spelling, tmp_path):
    store = stored("csv", write_csv(tmp_path / "poses.csv", scored_table(spelling)))
    np.testing.assert_equal(clips_of(store), SCORED)


@pytest.mark.parametrize("names", [("x{}", "y{}", "c{}"), ("landmark_{}_x", "landmark_{}_y", "visibility_{}")])
def test_confidences_of_numbered_joints(names, tmp_path):
    header, *rows = scored_table("{}")
    header[4:] = [name.format(joint) for joint in range(17) for name in names]
    store = stored("csv", write_csv(tmp_path / "poses.csv", [header, *rows]), layout="coco17")
    np.testing.assert_equal(clips_of(store), SCORED)


def test_a_column_that_could_be_a_confidence_is_not_dropped(tmp_path):
    header, *rows = scored_table("{}_trust")
    with pytest.raises(HarnessError, match="nose_trust could be its joint's confidence"):
        stored("csv", write_csv(tmp_path / "trust.csv", [header, *rows]))
    for row in rows:
        row[6::3] = ["-40"] * 17
    store = stored("csv", write_csv(tmp_path / "angles.csv", [header, *rows]))
    assert (first_clip(store)[..., 2] == 1).all()


def write_rows_of_people(path, points):
    """Write an npz whose one training clip and one test clip are these points."""
    x = points.swapaxes(0, 1).reshape(1, points.shape[1], -1)
    np.savez(path, x_train=x, y_train=np.eye(2)[:1], x_test=x, y_test=np.eye(2)[:1])
    return path


@pytest.mark.parametrize(("third", "planar"), [("score", True), ("z", False), (None, True)])
def test_an_npz_obeys_third(third, planar, tmp_path):
    store = stored("ctrgcn-npz", write_rows_of_people(tmp_path / "a.npz", SCORED["clip1"]), layout="coco", third=third)
    assert store.manifest.planar == planar
    np.testing.assert_equal(first_clip(store), SCORED["clip1"])


def test_an_npzs_number_of_people_comes_from_the_layout(tmp_path):
    points = made_up_clips(1, joints=20)["clip0"]
    source = write_rows_of_people(tmp_path / "a.npz", points)
    with pytest.raises(HarnessError, match="60 numbers in a frame, which could be one person or several"):
        stored("ctrgcn-npz", source)
    with pytest.raises(HarnessError, match="takes 51 for each person"):
        stored("ctrgcn-npz", source, layout="coco17")
    np.testing.assert_equal(first_clip(stored("ctrgcn-npz", source, layout="ucla")), points)


@pytest.mark.parametrize(
    ("format", "write", "third"),
    [
        ("csv", lambda path: write_csv(path, csv_table({"a": WAVE})), "score"),
        ("csv", lambda path: write_csv(path, csv_table(SCORED, COCO, ("x", "y", "score"))), "z"),
        ("npy", lambda path: write_npy(path, {"a": SCORED["clip0"][..., :2]}), "score"),
        ("npy", lambda path: write_npy(path, made_up_clips(1, joints=17, channels=4)), "score"),
        ("pyskl", lambda path: write_pyskl(path, SCORED, img_shape=(1, 1)), "z"),
        ("kinetics", lambda path: write_kinetics(path, np.ones((2, 1, 18, 3))), "z"),
    ],
)
def test_a_third_that_the_files_contradict_is_refused(format, write, third, tmp_path):
    layout = "coco17" if format == "npy" else None
    with pytest.raises(HarnessError, match=f"cannot be read as `{third}`"):
        stored(format, write(tmp_path / "raw"), third=third, layout=layout)


def test_a_third_channel_that_could_be_either_is_asked_about(tmp_path):
    source = write_npy(tmp_path / "raw", {"a": SCORED["clip0"] * (640, 480, 100)})
    with pytest.raises(HarnessError, match=r"could be z or a confidence. Say what it is with --third"):
        stored("npy", source, layout="coco17")
    assert stored("npy", source, layout="coco17", third="score").manifest.planar


def test_the_first_file_alone_does_not_make_depth_a_score(tmp_path):
    source = write_npy(tmp_path / "raw", SCORED | {"clip1": SCORED["clip1"] - np.float32([0, 0, 0.5])})
    assert not stored("npy", source, layout="coco17").manifest.planar


@pytest.mark.parametrize("frames", [20, 15])
def test_joints_before_frames_are_refused_until_a_layout_says_so(frames, tmp_path):
    source = write_npy(tmp_path / "raw", {"a": WAVE[0, :frames].swapaxes(0, 1)})
    with pytest.raises(HarnessError, match=r"look swapped.* --layout .*sbu or a file for 15 joints"):
        stored("npy", source)
    np.testing.assert_equal(first_clip(stored("npy", source, layout="sbu")), WAVE[:, :frames])


def test_as_many_frames_as_joints_are_not_swapped(tmp_path):
    store = stored("npy", write_npy(tmp_path / "raw", {"a": WAVE[0, :15]}), layout="sbu")
    np.testing.assert_equal(first_clip(store), WAVE[:, :15])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (HANDSHAKE[:, :6].swapaxes(0, 1), "frames before people"),
        (HANDSHAKE[..., :2].swapaxes(0, 3), "swap its first and last axes"),
        (np.concatenate([WAVE, 0 * WAVE])[..., :2].swapaxes(0, 3), "swap its first and last axes"),
        (WAVE + 0.05 * np.arange(8)[:, None, None, None], "all its people in one place"),
        (WAVE + np.arange(8)[:, None, None, None], "If its first axis is clips"),
    ],
)
def test_a_first_axis_that_is_not_people_is_refused(array, message, tmp_path):
    with pytest.raises(HarnessError, match=message):
        stored("npy", write_npy(tmp_path / "raw", {"a": array}), layout="sbu")


def test_two_people_in_2d_are_read_as_they_are(tmp_path):
    store = stored("npy", write_npy(tmp_path / "raw", {"a": HANDSHAKE[..., :2]}), layout="sbu")
    np.testing.assert_equal(first_clip(store)[..., :2], HANDSHAKE[..., :2])
