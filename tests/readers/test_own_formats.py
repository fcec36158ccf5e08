import json
import pickle

import numpy as np
import pytest

from harness.errors import HarnessError
from harness.readers import tidying
from harness.readers.detection import detect_format
from tests.helpers import clips_of
from tests.own_files import (
    RunsCode,
    made_up_clips,
    stored,
    write_kinetics,
    write_npy,
    write_npz,
    write_openpose,
    write_pyskl,
)


def by_name(store):
    return {id.rpartition("/")[2]: points for id, points in clips_of(store).items()}


def test_npy_has_a_folder_for_each_class(tmp_path):
    clips = made_up_clips()
    source = write_npy(tmp_path / "raw", clips | {"clip0": clips["clip0"][0].astype(np.float64)})
    store = stored(detect_format(source), source, layout="sbu")
    np.testing.assert_equal(by_name(store), clips)
    assert (store.manifest.classes, store.manifest.planar) == (("class0", "class1"), False)


def test_nobody_at_first_nobody_at_all_and_one_frame(tmp_path):
    clips = made_up_clips()
    clips["clip1"][:, :2], clips["clip2"][:], clips["clip3"] = 0, np.nan, clips["clip3"][:, :1]
    store = stored("npy", write_npy(tmp_path / "raw", clips), layout="sbu")
    assert [(entry.id, entry.reason) for entry in store.manifest.skipped] == [("class0/clip2", "no skeleton")]
    np.testing.assert_equal(by_name(store)["clip1"], clips["clip1"][:, 2:])
    np.testing.assert_equal(by_name(store)["clip3"], clips["clip3"])


def test_zeros_are_a_missing_joint_unless_the_pose_is_centred_there(tmp_path):
    clips = {id: points + 3 for id, points in made_up_clips(2).items()}
    clips["clip0"][0, :, 2] = 0
    clips["clip1"] -= clips["clip1"][:, :, 2:3].copy()
    found = by_name(stored("npy", write_npy(tmp_path / "raw", clips), layout="sbu"))
    assert np.isnan(found["clip0"][0, :, 2]).all()
    np.testing.assert_equal(found["clip1"], clips["clip1"])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda points: points * np.inf, "clip3.npy: joint 0 of frame 0 has the value inf"),
        (lambda points: points * 1000, "class1/clip3 has a pose that spans"),
        (lambda points: points / 1000, "class1/clip3 has a pose that spans"),
        (lambda points: points.repeat(2, axis=1).swapaxes(0, 1), "frames before people"),
        (lambda points: points[:, :, :14], "clip3.npy: it has 14 joints"),
        (lambda points: points.astype(object), "clip3.npy: .* Python objects"),
        (lambda points: points.ravel(), "clip3.npy: it is float32 of shape"),
        (lambda points: np.concatenate([points + 3 * step for step in range(51)]), "102 people, and the limit is 100"),
        (lambda points: points[:1, :1].repeat(tidying.MAX_FRAMES + 1, axis=1), "longer than the 100,000 frames"),
    ],
)
def test_one_odd_clip_is_named(odd, message, tmp_path):
    clips = made_up_clips()
    source = write_npy(tmp_path / "raw", clips | {"clip3": odd(clips["clip3"])})
    with pytest.raises(HarnessError, match=message):
        stored("npy", source, layout="sbu")
    assert len(stored("npy", source, layout="sbu", skip_bad=True).index) == 5


def test_st_gcns_order_of_axes_is_not_taken_for_three_people(tmp_path):
    source = write_npy(tmp_path / "raw", {"a": made_up_clips()["clip1"].swapaxes(0, 3)})
    with pytest.raises(HarnessError, match="swap its first and last axes"):
        stored("npy", source, layout="sbu")


@pytest.mark.parametrize(("format", "write"), [("npy", write_npy), ("pyskl", write_pyskl)])
def test_a_third_channel_beside_pixels_is_a_score(format, write, tmp_path):
    clips = {id: points * np.float32([640, 480, 1]) for id, points in made_up_clips().items()}
    clips["clip0"][0, 0, 0, :2] = -1
    store = stored(format, write(tmp_path / "raw.pkl", clips), layout="sbu")
    assert (store.manifest.planar, np.isnan(by_name(store)["clip0"]).sum()) == (True, 3)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pyskl_in_3d(protocol, tmp_path):
    clips = {id: points.astype(np.float16) for id, points in made_up_clips(joints=25).items()}
    store = stored("pyskl", write_pyskl(tmp_path / "ntu.pkl", clips, protocol))
    np.testing.assert_equal(clips_of(store), clips)
    assert (store.manifest.layout.name, store.counts("xsub")) == ("ntu", (4, 2))


def test_pyskl_in_2d_is_scaled_by_its_image(tmp_path):
    clips = {id: points * np.float32([200, 100, 1]) for id, points in made_up_clips(joints=17, people=3).items()}
    store = stored("pyskl", write_pyskl(tmp_path / "hrnet.pkl", clips, img_shape=(100, 200)))
    np.testing.assert_allclose(clips_of(store)["clip1"], (clips["clip1"] - (100, 50, 0)) / (100, 100, 1), atol=1e-6)
    assert (store.manifest.layout.name, store.manifest.planar) == ("coco17", True)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    (tmp_path / "data.pkl").write_bytes(pickle.dumps({"annotations": [RunsCode(tmp_path / "ran")]}))
    with pytest.raises(HarnessError, match=r"refused: it asks to run _?io.open"):
        stored("pyskl", tmp_path / "data.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("duplicate", [False, True])
def test_an_npz_loses_its_padding_and_its_copied_actor(duplicate, tmp_path):
    clips = made_up_clips(joints=25)
    store = stored("ctrgcn-npz", write_npz(tmp_path / "NTU60_CS.npz", clips, duplicate=duplicate))
    ids = ["train_0", "train_1", "train_2", "train_3", "test_0", "test_1"]
    np.testing.assert_equal(clips_of(store), dict(zip(ids, clips.values(), strict=True)))
    assert (store.counts("default"), store.manifest.classes[0]) == ((4, 2), "drink water")


def test_an_npz_that_is_cut_short_leaves_no_store(tmp_path):
    path = write_npz(tmp_path / "a.npz", made_up_clips(joints=25))
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(HarnessError, match="not a whole npz"):
        stored("ctrgcn-npz", path, skip_bad=True)


def walkers(joints):
    """(3, 30, joints, 3): two who pass each other, and a faint third."""
    random = np.random.default_rng(0)
    people = np.tile(random.uniform(10, 100, (3, 1, joints, 3)), (1, 30, 1, 1)).astype(np.float32)
    people[..., 0] += np.stack([np.linspace(0, 300, 30), np.linspace(300, 0, 30), np.full(30, 900)])[..., None]
    people[..., 2] = np.array([0.9, 0.8, 0.2])[:, None, None]
    return people


@pytest.mark.parametrize(("format", "joints"), [("openpose", 25), ("openpose", 18), ("kinetics", 18)])
def test_people_in_no_order_are_followed(format, joints, tmp_path):
    people, random = walkers(joints), np.random.default_rng(1)
    people[0, 5:8] = np.nan
    frames = [[], *([p for p in random.permutation(poses) if not np.isnan(p).any()] for poses in people.swapaxes(0, 1))]
    (write_openpose if format == "openpose" else write_kinetics)(tmp_path / "raw/clap/a.json", frames)
    assert detect_format(tmp_path / "raw") == format
    store = stored(format, tmp_path / "raw")
    np.testing.assert_equal(list(clips_of(store).values()), [people[:2]])
    assert store.manifest.classes == ("clap",)
    assert stored(format, tmp_path / "raw", people=5).task().bodies == 3


@pytest.mark.parametrize(("format", "layout"), [("openpose", "body25"), ("kinetics", "openpose18")])
def test_real_output_of_openpose(format, layout, real_data, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/action").symlink_to(real_data("pose-samples") / "pose-samples" / format)
    store = stored(detect_format(tmp_path / "raw"), tmp_path / "raw", people=100)
    [points] = clips_of(store).values()
    files = [json.loads(file.read_text()) for file in (tmp_path / "raw/action").iterdir()]
    scores = [person["pose_keypoints_2d"][2::3] for file in files for person in file.get("people", ())]
    scores += [one["score"] for file in files for frame in file.get("data", ()) for one in frame["skeleton"]]
    assert store.manifest.layout.name == layout
    assert np.nansum(points[..., 2]) == pytest.approx(np.sum(scores), rel=1e-3)
