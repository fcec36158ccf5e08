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
    draws = draws and Draws(*(torch.full((len(clips),), draw) for draw in [*draws, 0.5, 0.5, 0.5, 0.5][:7]))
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
    np.testing.assert_allclose(run(clips, stream, draws=(0.75, 0.25, 0.9)), expected, atol=1e-4)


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
