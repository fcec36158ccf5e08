"""Input that is clearly unlike the training clips gets no label, and ordinary input does."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.data.pose_statistics import training_statistics
from harness.data.prepare import Source, prepare
from harness.errors import HarnessError
from harness.inference import Recogniser, load
from harness.inference.checks import FIRST_JUDGEMENT, Checks, Fault, Verdict
from harness.inference.export import export
from harness.layouts import SBU
from harness.models import saved
from harness.task import Task
from tests.helpers import altered_store, harness, recipe
from tests.own_files import write_npy


class Mean(torch.nn.Module):
    """A network that costs nothing."""

    def forward(self, clips, present):
        return clips.mean(dim=(1, 2, 3))[:, :8]


def unchanged(clip):
    return clip


def in_feet(clip):
    return clip / 0.3048


def y_down(clip):
    return clip * np.float32([1, -1, 1])


def z_up(clip):
    return clip[..., [0, 2, 1]] * np.float32([1, -1, 1])


def shuffled(clip):
    return clip[:, :, np.random.default_rng(0).permutation(clip.shape[2])]


def one_joint(clip):
    clip = clip.copy()
    clip[:, :, 1:] = np.nan
    return clip


def child(clip):
    return clip * 0.5


def turned(clip, angles, axis):
    """Tip the people over from y towards an axis, by an angle for each frame."""
    centre = np.nanmean(clip, axis=2, keepdims=True)
    x = clip - centre
    plane = (x[..., 1] + 1j * x[..., axis]) * np.exp(1j * angles[:, None])
    x[..., 1] = plane.real
    x[..., axis] = plane.imag
    return x + centre


def falling(clip):
    """Fall away from the camera within the first few frames, and stay down."""
    return turned(clip, np.minimum(np.arange(clip.shape[1]) / 4, 1) * np.pi / 2, axis=2)


def lying(clip, axis=2):
    return turned(clip, np.full(clip.shape[1], np.pi / 2), axis)


def briefly_hidden(clip):
    clip = clip.copy()
    frames = clip.shape[1]
    clip[:, frames // 4 : frames // 2] = np.nan
    clip[:, frames // 2 : 3 * frames // 4, 1:] = np.nan
    return clip


def without_legs(clip):
    clip = clip.copy()
    clip[:, :, [10, 11, 13, 14]] = np.nan
    return clip


def in_pixels(clip, highest_score=1.0):
    scores = np.random.default_rng(0).uniform(0.3, 1, clip.shape[:-1]) * highest_score
    return np.stack([640 + 200 * clip[..., 0], 360 - 200 * clip[..., 1], scores], axis=-1).astype(np.float32)


def task_for(store, split="xsub", change=unchanged, **fields):
    """The task of a model that was trained on the store's clips, each with a change."""
    task = store.task().model_copy(update=fields)
    poses = training_statistics(task, store.rows(split, "train"), lambda rows: map(change, store.clips(rows)))
    return task.model_copy(update={"poses": poses})


def model_for(task, changes=None, trust_input=False):
    member = saved.SavedModel(Mean(), recipe(changes), task)
    return Recogniser([member], [1], torch.device("cpu"), "fp32", trust_input)


def folder_of(folder, clips):
    return write_npy(folder, {f"clip{number:02}": clip for number, clip in enumerate(clips)}, lambda _: "new")


@pytest.fixture(scope="module")
def task(store):
    return task_for(store)


@pytest.fixture(scope="module")
def clips(store):
    """A test clip of each class."""
    return list(store.clips(store.rows("xsub", "test")))[:24:3]


@pytest.fixture(scope="module")
def model_file(output):
    """Exactly as a launch saved it."""
    return next(output.glob("trials/*-joint-*/model.safetensors"))


def test_a_launch_records_what_the_training_clips_looked_like(output, task):
    assert task.poses is not None
    assert [model.task.poses for model in load(output).models] == [task.poses] * 2


@given(st.integers(0, 10**6), st.sampled_from([0, 1e-20, 1, 1e15]), st.sampled_from([0, 0.5, 0.95]), st.booleans())
def test_the_statistics_of_any_training_clips_can_be_saved_and_read(seed, scale, missing, planar):
    """They are taken after the last epoch, when an error would cost the most."""
    random = np.random.default_rng(seed)
    clips = []
    for _ in range(random.integers(1, 4)):
        clip = scale * random.normal(size=(random.integers(1, 3), random.integers(1, 4), 15, 3)).astype(np.float32)
        clip[random.random(clip.shape[:3]) < missing] = np.nan
        clip[0, 0, 0] = scale  # a store has no empty clip
        clips.append(clip)
    task = Task(layout=SBU, classes=["a", "b"], bodies=2, planar=planar)
    poses = training_statistics(task, np.arange(len(clips)), lambda rows: clips)
    trained = task.model_copy(update={"poses": poses})
    assert Task.model_validate_json(trained.model_dump_json()) == trained


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (in_feet, "feet to metres, multiply the coordinates by 0.3048"),
        (lambda clip: clip * 1000, "millimetres to metres"),
        (lambda clip: clip / 3.5, "metres to feet"),
        (y_down, "Negate y"),
        (lambda clip: y_down(falling(clip)), "Negate y|Use"),
        (z_up, "Use z as y, and -y as z"),
        (shuffled, "order of sbu: head, neck"),
    ],
)
def test_unlike_input_is_refused_unless_it_is_trusted(task, clips, tmp_path, change, advice):
    source = folder_of(tmp_path, map(change, clips))
    with pytest.raises(HarnessError, match=advice):
        next(model_for(task).predict_files(source))
    with pytest.raises(HarnessError, match=advice):
        next(model_for(task).segments(source, window=10))
    with pytest.raises(HarnessError, match="--trust-input"):
        model_for(task).predict(change(clips[0]))
    assert all(one.label for one in model_for(task, trust_input=True).predict_files(source))


@pytest.mark.parametrize("change", [unchanged, child, falling, briefly_hidden, without_legs])
def test_ordinary_input_passes(task, clips, tmp_path, change):
    model = model_for(task)
    assert all(model.predict(change(clip)).label for clip in clips)
    assert all(one.label for one in model.predict_files(folder_of(tmp_path, map(change, clips))))


def test_lying_passes_where_it_can_be_a_fall(store, task, clips):
    assert model_for(task).predict(lying(clips[0], axis=0)).label
    assert model_for(task_for(store, change=falling)).predict(lying(clips[0])).label


def test_a_recording_is_judged_as_a_whole(task, clips, tmp_path):
    asleep = np.tile(lying(clips[0])[:, :4], (1, 3 * FIRST_JUDGEMENT, 1, 1))
    np.save(tmp_path / "night.npy", np.concatenate([asleep, clips[0]], axis=1))
    found = list(model_for(task).segments(tmp_path / "night.npy", window=4, stride=4))
    assert all(one.label for one in found)
    assert sum(one.end - one.start for one in found) == asleep.shape[1] + clips[0].shape[1]


def test_what_the_preprocessing_removes_is_not_judged(task, clips):
    assert model_for(task, {"data.normalise": "size"}).predict(in_feet(clips[0])).label
    assert model_for(task, {"data.normalise": "view"}).predict(z_up(clips[0])).label


def test_scores_and_axes_in_2d(store, clips, tmp_path):
    model = model_for(task_for(store, change=in_pixels, planar=True))
    clip = in_pixels(clips[0])
    assert model.predict(clip * np.float32([3, 3, 0.5])).label
    assert model.predict(clip[..., :2]).label
    with pytest.raises(HarnessError, match="divide them by 100"):
        model.predict(in_pixels(clips[0], highest_score=100))
    with pytest.raises(HarnessError, match="Swap x and y"):
        next(model.predict_files(folder_of(tmp_path, [in_pixels(one)[..., [1, 0, 2]] for one in clips])))

    in_percent = task_for(store, change=lambda one: in_pixels(one, highest_score=100), planar=True)
    with pytest.raises(HarnessError, match="multiply them by 100"):
        model_for(in_percent).predict(clip)
    unscored = task_for(store, change=lambda one: np.where([True, True, False], in_pixels(one), 1), planar=True)
    assert model_for(unscored).predict(clip[..., :2]).label
    with pytest.raises(HarnessError, match="the training clips had none"):
        model_for(unscored).predict(clip)


def test_an_unusable_clip_gets_no_label_but_the_reason(model_file, clips, tmp_path):
    odd = [one_joint(clips[0]), in_feet(clips[0]), y_down(clips[0]), clips[0] * np.nan]
    source = folder_of(tmp_path / "mixed", [*odd, *clips])
    rows = json.loads(harness("predict", model_file, source, "--json").stdout)
    for row, reason in zip(rows, ["too few joints", "feet to metres", "Negate y", "no skeleton"], strict=False):
        assert (row["label"], row["probability"]) == (None, None)
        assert reason in row["reason"]
    assert [row["label"] for row in rows[4:]] == [load(model_file).predict(clip).label for clip in clips]

    plain = harness("predict", model_file, source)
    assert plain.stdout.splitlines()[:2] == ["id\tlabel\tprobability", "new/clip00\t\t"]
    assert "new/clip00 has no label: too few joints" in plain.stderr

    nothing_usable = folder_of(tmp_path / "hidden", odd[:1])
    assert harness("predict", model_file, nothing_usable).exit_code == 1
    assert harness("predict", model_file, nothing_usable, "--trust-input").exit_code == 0


def test_unusable_windows_become_one_segment_without_a_label(task, clips, tmp_path):
    clip = clips[0][:, :20]
    np.save(tmp_path / "day.npy", np.concatenate([clip, one_joint(clip), clip], axis=1))
    found = model_for(task).segments(tmp_path / "day.npy", window=10)
    [gap] = [one for one in found if one.label is None]
    assert (gap.start, gap.end, gap.probability) == (25, 35, None)
    assert "too few joints" in gap.reason


def test_an_actor_behind_bystanders_is_the_one_labelled(task, clips):
    actor = clips[0]
    still = np.repeat(actor[:, :1], actor.shape[1], axis=1)
    crowd = np.concatenate([still + np.float32([4, 0, 0]), still - np.float32([4, 0, 0]), actor])
    assert model_for(task).predict(crowd) == model_for(task).predict(actor)


def walking(clip, metres):
    """Carry the people of a clip sideways at a steady pace, behind where they were."""
    way = np.linspace(-metres / 2, metres / 2, clip.shape[1])[:, None, None] * (1, 0, 0)
    return (clip + way + (0, 0, 2)).astype(np.float32)


def test_a_passer_by_does_not_displace_a_still_actor(task, clips):
    kick = clips[3]
    still = np.repeat(kick[:, :1], kick.shape[1], axis=1)
    pair = np.concatenate([still + np.float32([1, 0, 0]), kick])
    passer_by = walking(kick, metres=3)

    np.testing.assert_equal(model_for(task).clip(np.concatenate([passer_by, pair])), pair)
    for_one = model_for(task.model_copy(update={"bodies": 1}))
    np.testing.assert_equal(for_one.clip(np.concatenate([passer_by, still])), still)


def test_a_walker_is_the_actor_if_people_walked_in_training_or_if_they_stop(store, clips):
    kick = clips[3]
    bystander = np.repeat(kick[:, :1], kick.shape[1], axis=1)
    walker = walking(kick, metres=3)
    for_walkers = model_for(task_for(store, change=lambda clip: walking(clip, metres=3), bodies=1))
    np.testing.assert_equal(for_walkers.clip(np.concatenate([bystander, walker])), walker)

    arriving = kick.copy()
    arriving[:, :6] += np.linspace(3, 0, 6, dtype=np.float32)[:, None, None] * np.float32([1, 0, 0])
    for_kicks = model_for(task_for(store, bodies=1))
    np.testing.assert_equal(for_kicks.clip(np.concatenate([bystander, arriving])), arriving)


def test_evaluate_refuses_a_store_in_other_units(model_file, tmp_path):
    store = altered_store(tmp_path, lambda clip: {"points": in_feet(clip.points)})
    arguments = ["evaluate", model_file, store.folder, "--split", "xsub"]
    assert "feet to metres" in harness(*arguments).stderr
    assert harness(*arguments, "--trust-input").exit_code == 0


def test_a_model_without_statistics_predicts_the_same_and_still_fuses(model_file, clips):
    [new] = load(model_file).models
    old = new._replace(task=new.task.model_copy(update={"poses": None}))
    alone = Recogniser([old], [1], torch.device("cpu"))
    fused = Recogniser([old, new], [1, 1], torch.device("cpu"))
    assert alone.predict(clips[0]) == load(model_file).predict(clips[0]) == fused.predict(clips[0])
    assert alone.predict(y_down(clips[0])).label
    with pytest.raises(HarnessError, match="Negate y"):
        fused.predict(y_down(clips[0]))


def test_onnx_gives_nan_for_invalid_clips_and_carries_the_statistics(task, clips, tmp_path):
    model = model_for(task)
    export(model, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    valid = [unchanged, child, falling, briefly_hidden, without_legs]
    invalid = [in_feet, y_down, shuffled, one_joint, lambda clip: clip * np.nan]
    points = np.stack([change(clips[-1]) for change in valid + invalid])

    [found] = session.run(None, {"points": points})
    expected = [list(model.predict(clip).probabilities.values()) for clip in points[: len(valid)]]
    np.testing.assert_allclose(found[: len(valid)], expected, atol=1e-5)
    assert np.isnan(found[len(valid) :]).all()

    [[one_frame]] = session.run(None, {"points": points[:1, :, :1]})
    np.testing.assert_allclose(one_frame, model.probabilities([points[0, :, :1]])[0], atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["training_poses"]) == task.poses.model_dump(mode="json")


def test_real_clips_pass_and_their_faults_are_found(real_data, tmp_path):
    store = prepare(Source("sbu", str(real_data("sbu"))), tmp_path)
    checks = Checks(task_for(store, "fold1"), [recipe()])
    tested = list(store.clips(store.rows("fold1", "test")))
    for change in (unchanged, child, falling, briefly_hidden, without_legs):
        for clip in tested:
            finding = checks.examine(change(clip))
            verdict = Verdict(checks, "The clip")
            verdict.add(0, finding)
            verdict.require_passing()
            assert finding.fault == Fault.NONE
    faults = {in_feet: Fault.UNITS, y_down: Fault.UPSIDE_DOWN, shuffled: Fault.JOINT_ORDER, one_joint: Fault.FEW_JOINTS}
    for change, fault in faults.items():
        assert {checks.examine(change(clip)).fault for clip in tested} == {fault}
