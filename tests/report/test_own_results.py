"""A study file stands for its own results, whatever else is launched into its output."""

import json
import shutil

import numpy as np
import pytest

from harness.errors import HarnessError
from harness.report import rebuild_report
from harness.scores import Scores
from harness.study.lookup import study_models
from tests.helpers import harness, launch_json, result_rows

ONE_STREAM = ["data.stream=joint"]


def test_a_study_stands_for_the_fusion_in_its_results(study, tmp_path):
    output = tmp_path / "out"
    fusion = json.loads((output / result_rows(output)[-1]["weights"]).read_text())
    expected = {output / file: weight for file, weight in fusion["weights"].items()}
    assert list(expected.values()) == [0.6, 0.4]
    assert study_models(study) == study_models(output) == expected


def test_the_fuse_command_weights_trials_as_their_study_does(study, tmp_path):
    output = tmp_path / "out"
    joint, bone_vel, fused = (output / row["scores"] for row in result_rows(output))
    harness("fuse", bone_vel.parent, joint, "--out", tmp_path / "again.parquet")
    np.testing.assert_allclose(
        Scores.load(tmp_path / "again.parquet").probabilities, Scores.load(fused).probabilities, rtol=1e-6
    )


def test_a_later_launch_leaves_a_study_its_results(study, tmp_path):
    output = tmp_path / "out"
    models = study_models(study)
    results = (output / "results.csv").read_bytes()
    [kept] = output.glob("studies/*/results.csv")

    launch_json(study, *ONE_STREAM)
    assert len(study_models(study, ONE_STREAM)) == len(study_models(output)) == 1
    assert study_models(study) == study_models(kept.parent) == models
    assert kept.read_bytes() == results

    rebuild_report(study, [])
    assert (output / "results.csv").read_bytes() == results
    assert study_models(output) == models
    assert len(rebuild_report(study, ONE_STREAM).results) == 1


def test_an_output_without_study_folders_keeps_its_study(study, tmp_path):
    shutil.rmtree(tmp_path / "out/studies")
    models = study_models(study)
    launch_json(study, *ONE_STREAM)
    assert study_models(study) == models


def test_a_study_that_was_not_launched_is_told_what_was(study, tmp_path):
    extension = tmp_path / "longer.yaml"
    extension.write_text("extends: study.yaml\nrecipe: {train: {epochs: 90}}\n")
    [folder] = tmp_path.glob("out/studies/*")
    with pytest.raises(HarnessError, match=r"longer\.yaml has no results") as refusal:
        study_models(extension)
    assert str(folder) in str(refusal.value)
    assert "with train.epochs=1)" in str(refusal.value)
    assert str(refusal.value).endswith(f"python -m harness.launch {extension}")


def test_a_study_that_was_launched_elsewhere_is_told_to_name_that_folder(study, tmp_path):
    (tmp_path / "out").rename(tmp_path / "elsewhere")
    with pytest.raises(HarnessError, match=r"output=FOLDER, replace .*study\.yaml with that folder"):
        study_models(study)
    assert len(study_models(tmp_path / "elsewhere")) == 2


def test_settings_that_change_no_result_make_no_other_study(study):
    assert study_models(study, ["resources.cpu=1", "note=hello"]) == study_models(study)


def test_one_finished_stream_does_not_stand_in_for_its_fusion(study, tmp_path):
    shutil.rmtree(next(iter(study_models(study))).parent)
    rebuild_report(study, [])
    with pytest.raises(HarnessError, match="no finished model yet"):
        study_models(study)


def test_several_models_are_listed(study):
    unfused = ["experiments.streams.fuse=false"]
    launch_json(study, *unfused)
    with pytest.raises(HarnessError, match="has 2 models") as refusal:
        study_models(study, unfused)
    assert all(str(file) in str(refusal.value) for file in study_models(study))
