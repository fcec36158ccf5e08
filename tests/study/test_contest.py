"""Whole searches, serially."""

import json
import re
import shutil

import numpy as np
import pytest

from harness.artifacts import Inventory
from harness.data.batches import Batches
from harness.errors import BadRecipe
from harness.scores import Scores
from harness.tune.asha import Asha
from tests.helpers import TINY, altered_store, launch, launch_json, result_rows, status, weights, write_study
from tests.test_faults import failing

RANGES = {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}, "augment.rotate": [0, 0.1]}
SEARCH = {"ranges": RANGES, "samples": 6, "grace": 0.5}
QUICK_TO_LEARN = {  # so that one epoch tells the candidates apart
    "model": {"name": "p_lstm", "width": 4},
    "train": TINY["train"] | {"epochs": 2, "batch_size": 8, "optimizer": "adamw"},
}
SECTIONS = {
    "recipe": TINY | QUICK_TO_LEARN,
    "experiments": {"tuned": {"search": SEARCH, "grid": {"data.stream": ["joint", "bone"]}, "fuse": True}},
    "resources": {"cpu": 1},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, store):
    study = write_study(tmp_path_factory.mktemp("search"), store, **SECTIONS)
    assert launch_json(study)["trained"] == 2
    return study.parent / "out"


@pytest.fixture
def study(finished, tmp_path, store):
    shutil.copytree(finished, tmp_path / "out")
    return write_study(tmp_path, store, **SECTIONS)


def ledger(output):
    [path] = output.glob("searches/*/search.json")
    return json.loads(path.read_text())


def test_the_best_on_held_out_subjects_is_trained_in_full_and_nothing_else_is_a_result(finished, store):
    [folder], right = (finished / "searches").iterdir(), {}
    subjects, train = dict(zip(store.column("id"), store.column("subject"), strict=True)), store.rows("xsub", "train")
    for name, record in Inventory(folder).records.items():
        scores = Scores.load(folder / "trials" / name / "scores.parquet")
        learnt = np.setdiff1d(train, record.trial.held_out)
        assert set(scores.ids) <= set(store.column("id")[train])
        assert not {subjects[id] for id in scores.ids} & set(store.column("subject")[learnt])
        right.setdefault(record.trial.recipe.train.lr, []).extend(scores.probabilities.argmax(axis=1) == scores.labels)
    pooled = {lr: np.mean(clips) for lr, clips in right.items() if len(clips) == len(train)}  # the cross-validated
    rows = result_rows(finished)
    winner = json.loads(rows[0]["searched"])
    assert len(pooled) > 1
    assert pooled[winner["train.lr"]] == max(pooled.values())
    assert [(row["stream"], row["evaluated_on"], row["train_clips"]) for row in rows] == [
        (stream, "test", "96") for stream in ("joint", "bone", "fused")
    ]
    records = Inventory(finished).records.values()
    assert [{key: record.trial.recipe.flat()[key] for key in winner} for record in records] == [winner] * 2
    stopped = [trial for trial in status(finished)["trials"] if trial["state"] == "stopped"]
    assert {trial["epoch"] for trial in stopped} == {1}
    assert f"{len(stopped)} stopped" in (finished / "report.md").read_text("utf-8")


def test_candidates_never_read_a_test_clip(tmp_path, store, monkeypatch):
    read_coordinates = Batches._padded
    read = {}  # by trial, of which the winner's is the last

    def watched(self, rows):
        read.setdefault(self, set()).update(rows)
        return read_coordinates(self, rows)

    monkeypatch.setattr(Batches, "_padded", watched)
    launch_json(write_study(tmp_path, store, **SECTIONS), "train.epochs=1", "data.stream=bone", "selection=test")
    *candidates, winner = (len(rows & set(store.rows("xsub", "test"))) for rows in read.values())
    assert (set(candidates), winner) == ({0}, 48)


def test_permuted_test_labels_change_no_choice(finished, tmp_path):
    store = altered_store(tmp_path / "store", lambda c: {} if c.in_train["xsub"] else {"label": (c.label + 3) % 8})
    launch_json(write_study(tmp_path, store, **SECTIONS))
    assert sorted(map(repr, weights(tmp_path / "out").values())) == sorted(map(repr, weights(finished).values()))


def test_an_interrupted_search_ends_as_an_undisturbed_one(finished, tmp_path, store, monkeypatch):
    began = failing(monkeypatch, [None, None, None, KeyboardInterrupt()] * 99)
    study = write_study(tmp_path, store, **SECTIONS)
    interruptions = next(count for count in range(99) if launch(study).exit_code == 0)
    assert interruptions > 3
    assert len(began) - interruptions == sum(trial["epoch"] for trial in status(finished)["trials"])
    assert ledger(tmp_path / "out") == ledger(finished)
    assert weights(tmp_path / "out") == weights(finished)


def test_more_samples_continue_a_search(study, finished, monkeypatch):
    began = failing(monkeypatch, [])
    assert (launch_json(study, "--dry-run")["pending"], launch_json(study)["trained"], began) == (0, 0, [])
    assert "search of 7 candidates" in launch(study, "experiments.tuned.search.samples=7", "--dry-run").stdout
    launch_json(study, "experiments.tuned.search.samples=7")
    assert ledger(study.parent / "out")["candidates"][:-1] == ledger(finished)["candidates"]


def test_a_search_by_other_code_needs_a_choice(study):
    for path in study.parent.glob("out/searches/*/trials/*/trial.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"code": "older"}))
    assert "--keep-old" not in launch(study, "--dry-run").stderr  # their probes are today's
    for path in study.parent.glob("out/searches/*/trials/*/trial.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"probe": None}))
    assert "tuned search" in launch(study).stderr
    launch_json(study, "--keep-old")
    assert "earlier version" in (study.parent / "out/report.md").read_text("utf-8")
    launch_json(study, "--retrain-old")
    assert len(list(study.parent.glob("out/replaced/*/search.json"))) == 1
    assert launch(study).exit_code == 0


@pytest.mark.parametrize("algorithm", ["random", "optuna"])
def test_a_candidate_that_diverges_only_loses(tmp_path, store, algorithm):
    search = {"ranges": {"train.lr": [1e30, 0.01]}, "algorithm": algorithm}
    study = write_study(tmp_path, store, experiments={"tuned": {"search": search}})
    assert [result["searched"] for result in launch_json(study)["results"]] == [{"train.lr": 0.01}]
    result = launch(study, "experiments.tuned.search.ranges.train.lr=[1e30]")
    assert result.exit_code == 1
    assert "No candidate finished" in result.stderr
    assert "Launching again" not in result.stderr


def judged(monkeypatch, verdict):
    monkeypatch.setattr(Asha, "goes_on", lambda self, name, share, top1: share >= 1 or verdict())


def test_a_stopped_candidate_is_spared_if_the_leader_diverges(tmp_path, store, monkeypatch):
    verdicts = iter([True])
    judged(monkeypatch, lambda: next(verdicts, False))
    failing(monkeypatch, [None, BadRecipe("diverged")])
    study = write_study(tmp_path, store, experiments={"tuned": {"search": {"ranges": {"train.lr": [0.02, 0.01]}}}})
    [result] = launch_json(study, "train.epochs=2")["results"]
    assert result["searched"] == ledger(tmp_path / "out")["candidates"][1]


def test_a_resumed_candidate_is_not_judged_twice(tmp_path, store, monkeypatch):
    began = failing(monkeypatch, [None, KeyboardInterrupt()])
    study = write_study(tmp_path, store, experiments={"tuned": {"search": {"ranges": {"train.lr": [0.02]}}}})
    assert launch(study, "train.epochs=2").exit_code == 130
    judged(monkeypatch, lambda: False)
    launch_json(study, "train.epochs=2")
    assert (began, ledger(tmp_path / "out")["spared"]) == ([1, 2, 2, 1, 2], [])


def test_a_search_ends_though_its_last_draw_needs_no_trial(study, monkeypatch):
    """The finished candidates outlive a lost ledger."""
    search = "experiments.tuned.search={ranges: {train.lr: [0.02], augment.rotate: [0]}, grace: 1}"
    assert "earlier trainings in this output" in launch(study, search).stdout
    max(study.parent.glob("out/searches/*/search.json"), key=lambda path: path.stat().st_mtime).unlink()
    began = failing(monkeypatch, [])
    assert (launch_json(study, search)["pending"], began) == (0, [])


def test_the_recipes_value_of_a_searched_setting_does_not_count(study):
    assert launch_json(study, "train.lr=0.5", "--dry-run")["pending"] == 0


@pytest.mark.parametrize("accident", ["uncorrectable ECC error", "out of memory"])
def test_a_candidate_that_fails_by_accident_is_not_passed_over(tmp_path, store, monkeypatch, accident):
    failing(monkeypatch, [RuntimeError(accident)])
    search = {"ranges": {"train.lr": [0.02, 0.01]}}
    study = write_study(tmp_path, store, experiments={"tuned": {"search": search}})
    result = launch(study)
    assert (result.exit_code, result_rows(tmp_path / "out"), ledger(tmp_path / "out")["losses"]) == (1, [], {})
    assert re.search(f"tuned search 1: .*{accident}", result.stderr)
    assert launch_json(study)["trained"] == 1


def test_an_estimate_counts_the_candidates(tmp_path, store):
    plan = launch_json(write_study(tmp_path, store, **SECTIONS), "--estimate")
    assert plan["hours"] > 3 * sum(training["hours"] for training in plan["plan"])
