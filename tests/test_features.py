import numpy as np
import pytest
import torch

from harness.features import Draws, Features
from harness.layouts import SBU
from harness.task import Task
from tests.helpers import recipe

STREAMS = ["joint", "joint_vel", "bone", "bone_vel"]


def run(clips, stream, frames=20, draws=None, planar=False, changes=None):
    settings = recipe({"data.stream": stream, "data.frames": frames} | (changes or {}))
    lengths = [clip.shape[1] for clip in clips]
    raw = np.full((len(clips), 2, max(lengths), 15, 3), np.nan, np.float32)
    for row, clip in zip(raw, clips, strict=True):
        row[: len(clip), : clip.shape[1]] = clip
    features = Features(Task(layout=SBU, classes=[], bodies=2, planar=planar), settings, torch.device("cpu"))
    draws = draws and Draws(
        *(torch.full((len(clips),), draw) for draw in (dict.fromkeys(Draws._fields, 0.5) | draws).values())
    )
    return features(torch.from_numpy(raw), torch.tensor(lengths), draws).permute(0, 1, 3, 4, 2).numpy()


def literal(clip, stream, scale=1.0, angle=0.0, window=slice(None)):
    clip = clip - clip[0, 0, SBU.index("torso")]
    times = np.arange(clip.shape[1])
    x = np.apply_along_axis(lambda track: np.interp(np.linspace(0, times[-1], 20), times, track), 1, clip)
    about_y = [[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]]
    x = (scale * x @ np.transpose(about_y))[:, window]
    x = np.pad(x, [(0, 2 - len(x)), (0, 0), (0, 0), (0, 0)])
    x = np.pad(x, [(0, 0), (0, 20 - x.shape[1]), (0, 0), (0, 0)], mode="edge")
    if "bone" in stream:
        x = x - x[:, :, SBU.parents()]
    if "vel" in stream:
        x = np.concatenate([x[:, 1:] - x[:, :-1], np.zeros_like(x[:, :1])], axis=1)
    return x


def random_clips():
    random = np.random.default_rng(0)
    return [random.normal(size=(bodies, frames, 15, 3)) for bodies, frames in [(2, 47), (1, 7), (1, 1), (2, 20)]]


@pytest.mark.parametrize("stream", STREAMS)
def test_streams_match_the_literal_steps(stream):
    clips = random_clips()
    np.testing.assert_allclose(run(clips, stream), [literal(clip, stream) for clip in clips], atol=1e-4)


@pytest.mark.parametrize("stream", STREAMS)
def test_augmentation_matches_the_literal_steps(stream):
    clips = random_clips()
    expected = [literal(clip, stream, scale=1.05, angle=-0.075, window=slice(1, 20)) for clip in clips]
    np.testing.assert_allclose(
        run(clips, stream, draws={"scale": 0.75, "angle": 0.25, "window": 0.9}), expected, atol=1e-4
    )


def test_a_missing_joint_stays_missing_and_spoils_nothing_else():
    clip = random_clips()[3]
    whole = run([clip], "bone")[0]
    elbow, hand = SBU.index("left_elbow"), SBU.index("left_hand")
    clip[1, 5, elbow] = np.nan
    whole[1, 5, [elbow, hand]] = 0
    np.testing.assert_array_equal(run([clip], "bone")[0], whole)


def test_a_late_arrival_is_not_blended_with_the_origin():
    clip = np.ones((2, 4, 15, 3))
    clip[1] = 5
    clip[1, :2] = clip[0, 0] = np.nan
    assert set(run([clip], "joint")[0, 1].ravel()) == {0, 4}
    assert not run([clip], "joint_vel").any()


def test_a_mirror_swaps_sides():
    [clip], always = random_clips()[:1], {"augment.mirror": 1, "augment.window": 1}
    expected = literal(clip[:, :, SBU.mirrored()] * (-1, 1, 1), "bone")
    np.testing.assert_allclose(run([clip], "bone", draws={"mirror": 0.5}, changes=always)[0], expected, atol=1e-4)


def test_swapped_people_are_centred_on_the_new_first_and_a_lone_one_stays():
    pair, alone = random_clips()[:2]
    found = run([pair, alone], "joint", draws={"swap": 0.4}, changes={"augment.swap": 0.5, "augment.window": 1})
    np.testing.assert_allclose(found, [literal(pair[::-1], "joint"), literal(alone, "joint")], atol=1e-4)


def seen_times(draws, changes):
    """Which of a clip's 101 frames the network is given."""
    clock = np.broadcast_to(np.arange(101.0)[:, None, None], (1, 101, 15, 3))
    return run([clock], "joint", frames=5, draws=draws, changes=changes | {"augment.window": 1})[0, 0, :, 0, 1]


def test_a_crop_is_stretched_over_all_frames():
    found = seen_times({"crop_length": 0.5, "crop_start": 0.75}, {"augment.crop": 0.6})
    np.testing.assert_allclose(found, [15, 35, 55, 75, 95], atol=1e-3)


def test_a_warp_keeps_both_ends_and_the_order():
    found = seen_times({"warp": 1.0}, {"augment.warp": 1})
    np.testing.assert_allclose(found, [0, 43.75, 75, 93.75, 100], atol=1e-3)


def test_in_one_graph_the_second_root_is_a_bone_from_the_first():
    pair, alone = random_clips()[:2]
    expected, joints = literal(pair, "bone"), literal(pair, "joint")
    root = next(joint for joint, parent in enumerate(SBU.parents()) if joint == parent)
    expected[1, :, root] = joints[1, :, root] - joints[0, :, root]
    found = run([pair, alone], "bone", changes={"model.people": "together"})
    np.testing.assert_allclose(found, [expected, literal(alone, "bone")], atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rotation_about_any_axis_keeps_that_axis_and_all_lengths(axis):
    clips, changes = random_clips(), {f"augment.rotate_{'xyz'[axis]}": 1, "augment.window": 1}
    plain, turned = run(clips, "joint"), run(clips, "joint", draws={f"angle_{'xyz'[axis]}": 1.0}, changes=changes)
    np.testing.assert_allclose(turned[..., axis], plain[..., axis], atol=1e-5)
    cosines = np.delete(plain * turned, axis, -1).sum(axis=-1)
    np.testing.assert_allclose(cosines, np.cos(1) * np.delete(plain**2, axis, -1).sum(axis=-1), atol=1e-4)


def test_view_normalisation_forgets_the_camera():
    clips, view = random_clips(), {"data.normalise": "view"}
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    moved = [2.5 * clip @ (turn * np.linalg.det(turn)) + 7 for clip in clips]
    np.testing.assert_allclose(run(moved, "joint", changes=view), run(clips, "joint", changes=view), atol=1e-3)


@pytest.mark.parametrize("stream", STREAMS)
def test_2d_forgets_the_resolution_and_averages_confidence(stream):
    clip = np.abs(random_clips()[3])
    found, confidence = (
        run([clip], stream, planar=True, draws={"scale": 0.9, "angle": 0.9}, changes={"augment.window": 1}),
        clip[..., 2],
    )
    if "bone" in stream:
        confidence = (confidence + confidence[..., SBU.parents()]) / 2
    if "vel" in stream:
        confidence = (confidence + confidence[:, [*range(1, 20), 19]]) / 2
    np.testing.assert_allclose(found[0, ..., 2], confidence, atol=1e-5)
    larger = run([clip * (640, 640, 1) + (9, 9, 0)], stream, planar=True)
    np.testing.assert_allclose(larger, run([clip], stream, planar=True), atol=1e-4)


@pytest.mark.parametrize("dataset", ["ntu60", "ntu120", "ucla"])
def test_the_official_preprocessing(dataset):
    clip = np.random.default_rng(0).normal(size=(1, 93, 15, 3))
    x = clip - clip[0, 0, 1]
    if dataset == "ucla":
        low, high = x.min(axis=(0, 1, 2)), x.max(axis=(0, 1, 2))
        x = (2 * (x - low) / (high - low) - 1)[:, np.linspace(0, 92, 20).astype(int)]
    else:
        x = torch.nn.functional.interpolate(torch.tensor(x[:, 2:-2]).flatten(2).mT, 20, mode="linear").mT.numpy()
    found = run([clip], "joint", changes={"data.preprocessing": f"ctrgcn_{dataset}"})[0]
    np.testing.assert_allclose(found[0], x.reshape(20, 15, 3), atol=1e-4)
    assert dataset == "ucla" or np.array_equal(found[1], found[0] * (dataset == "ntu120"))
