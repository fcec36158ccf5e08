"""From raw files in an empty folder to a trained model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.config import Recipe
from harness.data.drafting import draft_parents, draft_up
from harness.data.prepare import Source
from harness.errors import HarnessError
from harness.features import Features
from harness.layouts import BODY_25, COCO, NTU, SBU, find_layout
from harness.plain_yaml import read_yaml
from harness.skeleton import Layout
from harness.starter import start
from tests.helpers import clips_of, harness, launch, launch_json
from tests.own_files import csv_table, made_up_clips, write_csv, write_npy

QUICK = ["train.epochs=1", "model.width=4", "data.frames=4"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_crowd_in_2d_with_missing_joints():
    clips = made_up_clips(12, joints=17, people=3)
    clips["clip1"][:, :, COCO.index(COCO.centre)] = clips["clip3"][1, :3] = np.nan
    source = write_csv(Path("my: poses #1.csv"), csv_table(clips, COCO, ("x", "y", "score")))
    assert harness("init", source).exit_code == 0
    study = read_yaml(Path("study.yaml"))
    study["recipe"]["train"]["epochs"] = 1
    study["recipe"]["model"]["width"] = 4
    Path("study.yaml").write_text(json.dumps(study))
    launched = launch("study.yaml")
    assert (launched.exit_code, "Preparing" in launched.stderr) == (0, False)
    assert [one["id"] for one in json.loads(harness("predict", "study.yaml", source, "--json").stdout)] == list(clips)
    np.save("metres.npy", clips["clip0"] + (0, 0, 2))
    assert (
        "in 3D, and the model is for coco17 (17 joints) in 2D" in harness("predict", "study.yaml", "metres.npy").stderr
    )
    assert "exists already" in harness("init", source).stderr


def test_nameless_joints_are_recognised(store):
    write_npy(Path("raw"), clips_of(store))
    assert json.loads(harness("init", "raw", "--json").stdout)["layout"] == "sbu"


def test_an_unknown_skeleton_gets_a_draft(store):
    write_npy(Path("raw"), {id: points[:, :, :9] for id, points in clips_of(store).items()})
    assert "drafted in raw_layout.yaml" in harness("init", "raw").stderr
    parents, elbow, hand = find_layout("raw_layout.yaml").parents(), SBU.index("right_elbow"), SBU.index("right_hand")
    assert parents[hand] == elbow
    assert launch_json("study.yaml", *QUICK, "data.stream=bone")["trained"] == 1


def upright_table(store, joints, flip=(1, 1, 1)):
    """A CSV of some of the stick figures' joints, given as {new name: joint}."""
    columns = [SBU.index(joint) for joint in joints.values()]
    clips = {id: points[:1, :3, columns] * np.float32(flip) for id, points in list(clips_of(store).items())[:8]}
    header, *rows = csv_table(clips)
    return [[*header[:4], *(f"{joint}_{axis}" for joint in joints for axis in "xyz")], *rows]


@pytest.mark.parametrize("spelling", ["{side}_{part}", "{part}{side}", "{side:.1}{part}"])
@pytest.mark.parametrize(("flip", "up"), [((1, 1, 1), "y"), ((1, -1, 1), "-y")])
def test_a_draft_follows_the_joints_names(spelling, flip, up, store):
    joints = {"nose": "head"}
    parents = {"nose": None}
    for side in ("left", "right"):
        names = [spelling.format(side=side, part=part) for part in ("shoulder", "hip", "knee", "ankle")]
        joints |= dict(zip(names, [f"{side}_{part}" for part in ("shoulder", "hip", "knee", "foot")], strict=True))
        parents |= dict(zip(names, ["nose", *names], strict=False))
    start(Source("", str(write_csv(Path("in.csv"), upright_table(store, joints, flip)))), Path("study.yaml"))
    draft = find_layout("in_layout.yaml")
    assert (draft.joints, draft.up) == (parents, up)


@given(st.lists(st.sampled_from([*NTU.joints, *BODY_25.joints, "tail", "hip"]), min_size=2, unique=True))
def test_any_joints_give_a_tree(joints):
    poses = np.random.default_rng(0).normal(size=(5, len(joints), 3))
    layout = Layout(name="draft", joints=draft_parents(joints, poses), up=draft_up(joints, poses))
    if {"left_knee", "left_hip"} <= set(joints):
        assert layout.hops()[layout.index("left_knee"), layout.index("left_hip")] == 1


def test_two_people_in_a_row_are_not_drafted_as_one(store):
    pairs = {id: points for id, points in clips_of(store).items() if len(points) == 2}
    write_npy(Path("raw"), {id: np.concatenate(points, axis=1) for id, points in pairs.items()})
    assert "look like two people of sbu" in harness("init", "raw").stderr


def test_each_study_has_an_output_of_its_own():
    source = Source("", str(write_csv(Path("poses.csv"), csv_table(made_up_clips()))))
    Path("results/mine").mkdir(parents=True)
    studies = [Path(name) for name in ("study.yaml", "poses.yaml", "other/study.yaml", "mine.yaml", "poses.yml")]
    for study in studies[:-1]:
        start(source, study)
    shutil.rmtree("results/poses")
    start(source, studies[-1])
    outputs = [read_yaml(study)["output"].removeprefix("results/") for study in studies]
    assert outputs == ["poses", "poses-2", "poses-3", "mine-2", "poses-4"]
    assert not list(Path("results/mine").iterdir())


def test_a_failed_init_leaves_nothing_and_destroys_nothing(store):
    table = upright_table(store, {"nose": "head", "paw": "left_hand"})
    source = Source("", str(write_csv(Path("in.csv"), table)))
    with pytest.raises(HarnessError, match="exists already"):
        start(source, Path("in_layout.yaml"))
    assert [path.name for path in Path().rglob("*") if path.name != "results"] == ["in.csv"]
    Path("in_layout.yaml").write_text("mine")
    with pytest.raises(HarnessError, match="exists already"):
        start(source, Path("study.yaml"))
    assert Path("in_layout.yaml").read_text() == "mine"


def test_options_for_raw_files_are_refused_for_a_store(store):
    assert "Leave out --people" in harness("init", store.folder, "--people", "1").stderr


def test_units_make_no_difference_to_the_study_that_init_writes(store):
    start(Source("", str(store.folder)), Path("study.yaml"))
    recipe = Recipe.model_validate(read_yaml(Path("study.yaml"))["recipe"])
    features = Features(store.task(), recipe, torch.device("cpu"))
    metres = torch.tensor(next(iter(clips_of(store).values())))[None]
    lengths = torch.tensor([metres.shape[2]])
    torch.testing.assert_close(features(1000 * metres, lengths), features(metres, lengths))


def test_oddities_are_said_before_training():
    clips = made_up_clips(4)
    labels = ["train/a", "train/b", "test/a", "test/[red]c"]
    write_npy(Path("raw"), clips | {"clip2": clips["clip0"]}, labels.__getitem__)
    shown = harness("init", "raw", "--layout", "sbu").stdout
    assert "Only on the test side of default: [red]c" in shown
    assert "copies of training clips: 1" in shown
    notes = launch("study.yaml", *QUICK, "data.stream=bone").stderr.partition("to train")[0]
    assert "no training clips of: [red]c" in notes
    assert "test/a/clip2 and train/a/clip0" in notes


def test_show_animates_a_clip(store):
    file = json.loads(harness("show", store.folder, store.column("id")[5], "--json").stdout)["file"]
    with Image.open(file) as image:
        assert (image.n_frames, len(image.getcolors()) > 3) == (store.column("frames")[5], True)
    assert "Did you mean" in harness("show", store.folder, "s000_t00_a0_c").stderr
