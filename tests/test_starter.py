"""From raw files in an empty folder to a trained model."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.layouts import COCO, SBU, find_layout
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
    launched = launch("study.yaml", *QUICK)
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
