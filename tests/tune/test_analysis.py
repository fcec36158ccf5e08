"""The Tune experiment of a finished study. Nothing here starts Ray."""

import shutil

import pytest

from harness.files import files_in, write_text
from harness.study.plan import make_plan
from harness.study.spec import load_study
from harness.study.state import State
from harness.tune import analysis
from harness.tune.analysis import write_experiment
from tests.helpers import launch_json, write_study

SEEDS = {"seeds": {"grid": {"train.seed": [0, 1]}}}
ONE_SEED = "experiments.seeds.grid.train.seed=[0]"


@pytest.fixture(scope="module")
def study(tmp_path_factory, store):
    path = write_study(tmp_path_factory.mktemp("analysis"), store, experiments=SEEDS)
    launch_json(path)
    return path


@pytest.fixture
def folder(study):
    shutil.rmtree(study.parent / "out/tune", ignore_errors=True)
    return study.parent / "out/tune"


def write(study, store, *overrides):
    write_experiment(State(make_plan(load_study(study, overrides)), {"toy": store}, None))


def test_a_new_experiment_replaces_only_the_files_of_the_last(study, store, folder):
    from ray.tune import ExperimentAnalysis

    write_text(folder / "notes/result.json", "mine")
    write(study, store)
    assert len(ExperimentAnalysis(folder).dataframe()) == 2
    write(study, store, ONE_SEED)
    assert ExperimentAnalysis(folder).dataframe()["config/train.seed"].tolist() == [0]
    assert len(list(folder.iterdir())) == 3  # the notes, one trial and the index
    assert (folder / "notes/result.json").read_text() == "mine"


def test_a_users_own_experiment_is_left_alone(study, store, folder):
    write_text(folder / "experiment_state-2026-01-01_12-00-00.json", "mine")
    write(study, store)
    assert files_in(folder) == ["experiment_state-2026-01-01_12-00-00.json"]


def test_another_version_of_ray_writes_it_anew(study, store, folder, monkeypatch):
    write(study, store)
    [before] = folder.glob("*.json")
    monkeypatch.setattr(analysis, "version", lambda package: "99")
    write(study, store)
    [after] = folder.glob("*.json")
    assert after != before


def test_a_ray_that_has_changed_fails_no_study_and_loses_nothing(study, store, folder, monkeypatch, caplog):
    write(study, store)
    before = files_in(folder)
    monkeypatch.delattr("ray.tune.experiment.Experiment")
    write(study, store, ONE_SEED)
    assert "not written for ExperimentAnalysis" in caplog.text
    assert files_in(folder) == before
