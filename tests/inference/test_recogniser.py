import json
import shutil

import numpy as np
import pytest
import torch

from harness.errors import HarnessError
from harness.inference import load, recogniser
from harness.scores import Scores
from tests.helpers import TINY, clips_of, harness, result_rows
from tests.own_files import csv_table, made_up_clips, stored, write_csv, write_npy, write_pyskl


@pytest.fixture(scope="module")
def tested(store):
    clips = clips_of(store)
    return {id: clips[id] for id in store.column("id")[store.rows("xsub", "test")]}


@pytest.mark.parametrize(
    ("row", "write", "name"),
    [(0, write_npy, "raw"), (1, write_pyskl, "a.pkl"), (2, lambda p, clips: write_csv(p, csv_table(clips)), "a.csv")],
)
def test_raw_files_get_the_trainings_own_scores(output, tested, tmp_path, row, write, name):
    result = result_rows(output)[row]
    scores = Scores.load(output / result["scores"])
    predicted = load(output / result["weights"]).predict_files(write(tmp_path / name, tested))
    found = {one.id.rpartition("/")[2]: list(one.probabilities.values()) for one in predicted}
    np.testing.assert_allclose([found[id] for id in scores.ids], scores.probabilities, atol=1e-5)


def test_a_study_stands_for_its_fusion_wherever_it_has_moved(output, store, tested, tmp_path):
    moved, [*_, fused] = shutil.copytree(output, tmp_path / "moved"), result_rows(output)
    evaluated = json.loads(harness("evaluate", moved, store.folder, "--split", "xsub", "--json").stdout)
    assert evaluated["top1"] == pytest.approx(float(fused["top1"]), abs=1e-3)
    id, clip = next(iter(tested.items()))
    np.save(tmp_path / f"{id}.npy", clip)
    [found] = json.loads(harness("predict", moved, tmp_path / f"{id}.npy", "--json").stdout)
    expected = load(output).predict(clip)
    assert (found["id"], found["label"], found["probability"]) == (id, expected.label, expected.probability)


def test_a_split_whose_test_clips_were_trained_on_is_refused(output, store):
    assert "would mean nothing" in harness("evaluate", output, store.folder, "--split", "xview").stderr


def test_training_clips_are_known_again_in_another_store(output, store, tested, tmp_path):
    trained = {id: points for id, points in clips_of(store).items() if id not in tested}
    for name, clips in {"seen": trained, "new": tested}.items():
        other = stored("npy", write_npy(tmp_path / name, clips, lambda _: "wave"), layout="sbu")
        assert harness("evaluate", output, other.folder).exit_code == (name == "seen")


def test_another_skeleton_is_refused_naming_both(output, tmp_path):
    stderr = harness("predict", output, write_npy(tmp_path, made_up_clips(joints=17))).stderr
    assert "17 joints (as coco17 has)" in stderr
    assert "sbu (15 joints)" in stderr


def test_odd_clips(output, tested):
    model, clip = load(output), next(iter(tested.values()))
    late = np.concatenate([np.zeros_like(clip), clip], axis=1)
    assert model.predict(late) == model.predict(clip)
    assert model.predict(clip[0, :1]).label in model.classes
    for odd, message in [(clip * 1000, "other units"), (clip * np.nan, "no skeleton"), (clip + np.inf, "out of range")]:
        with pytest.raises(HarnessError, match=message):
            model.predict(odd)


def test_a_recording_becomes_timed_segments(output, tested, tmp_path):
    first, second = (clip[:1, :12] for clip in list(tested.values())[:4:3])
    np.save(tmp_path / "day.npy", np.concatenate([first, first * np.nan, second], axis=1))
    arguments = ["--window", 12, "--stride", 12, "--fps", 6, "--json"]
    found = json.loads(harness("predict", output, tmp_path / "day.npy", *arguments).stdout)
    assert [(one["start"], one["end"], one["end_seconds"]) for one in found] == [(0, 12, 2), (24, 36, 6)]
    expected = [load(output).predict(clip).probability for clip in (first, second)]
    assert [one["probability"] for one in found] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("end", [-100, 100], ids=["in the weights", "in the header"])
def test_a_damaged_model_is_named(output, store, tmp_path, end):
    whole = (output / result_rows(output)[0]["weights"]).read_bytes()
    (tmp_path / "model.safetensors").write_bytes(whole[:end])
    assert "model.safetensors is damaged" in harness("evaluate", tmp_path, store.folder).stderr


def test_a_study_file_never_stands_for_another_study_in_its_output(output, store, tested, tmp_path):
    own = json.loads((output.parent / "study.yaml").read_text())
    other = tmp_path / "other.yaml"
    other.write_text(json.dumps(own | {"recipe": TINY}))
    source = write_npy(tmp_path / "raw", dict(list(tested.items())[:1]))
    assert harness("predict", output.parent / "study.yaml", source).exit_code == 0
    for command, argument in [("predict", source), ("evaluate", store.folder), ("export", tmp_path / "a.onnx")]:
        result = harness(command, other, argument)
        assert result.exit_code == 1
        assert "has no results" in result.stderr


@pytest.mark.parametrize(("device", "works"), [("auto", True), ("cpu", True), ("cuda:99", False), ("gpu", False)])
def test_the_device_is_obeyed_or_refused(output, store, tested, tmp_path, device, works):
    source = write_npy(tmp_path, dict(list(tested.items())[:1]))
    for command, argument in [("predict", source), ("evaluate", store.folder)]:
        result = harness(command, output, argument, "--device", device)
        assert (result.exit_code == 0) == works
        assert (f"The device '{device}' cannot be used" in result.stderr) != works


@pytest.mark.parametrize(("problems", "chosen"), [(["is full.", ""], "cuda:1"), (["cannot be used."], "cpu")])
def test_the_default_device_is_no_gpu_that_is_full_or_broken(monkeypatch, problems, chosen):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(problems))
    monkeypatch.setattr(recogniser, "problem_with", lambda device: problems[device.index])
    assert recogniser.choose_device("auto") == torch.device(chosen)
