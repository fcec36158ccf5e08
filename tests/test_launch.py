"""Whole studies, serially. tests/tune runs them on Ray."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from harness.scores import Scores
from tests.helpers import (
    CONFIGS,
    TINY,
    altered_store,
    launch,
    launch_json,
    result_rows,
    write_ntu,
    write_study,
)

SECTIONS = {
    "variants": {"baseline": {"model.name": "te_stgcn", "train.ema": 0}},
    "hard_classes": {},
    "experiments": {
        "streams": {"grid": {"data.stream": ["bone", "joint_vel"]}, "fuse": True},
        "ema": {"grid": {"train.ema": [0, 0.999]}},
    },
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, store):
    study = write_study(tmp_path_factory.mktemp("study"), store, **SECTIONS)
    assert launch_json(study)["trained"] == 5
    return study.parent / "out"


@pytest.fixture
def study(finished, tmp_path, store):
    """A moved copy of the finished study."""
    shutil.copytree(finished, tmp_path / "out")
    return write_study(tmp_path, store, **SECTIONS)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def age(output, pattern):
    """As if code from before probes had trained them."""
    for path in output.glob(f"trials/{pattern}/trial.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"code": "older", "probe": None}))


def test_results_are_what_the_score_files_say(finished):
    rows = result_rows(finished)
    assert [row["evaluated_on"] for row in rows] == ["validation"] * 3 + ["test"] * 5
    assert [row["stream"] for row in rows[3:6]] == ["bone", "joint_vel", "fused"]
    assert rows[3]["scores"] == rows[7]["scores"] == f"trials/{rows[3]['trial']}/scores.parquet"
    scores = [Scores.load(finished / row["scores"]) for row in rows]
    for row, file in zip(rows, scores, strict=True):
        right = file.probabilities.argmax(axis=1) == file.labels
        assert float(row["top1"]) == pytest.approx(100 * right.mean(), abs=1e-3)
    fused = 0.6 * scores[3].probabilities + 0.4 * scores[4].probabilities
    np.testing.assert_allclose(scores[5].probabilities, fused, atol=1e-6)
    assert not {id for file in scores[:3] for id in file.ids} & set(scores[3].ids)


def test_hard_classes_reach_the_sampler_and_the_report(finished):
    [found] = json.loads((finished / "hard_classes.json").read_text())
    record = json.loads((finished / "trials" / result_rows(finished)[3]["trial"] / "trial.json").read_text())
    assert record["trial"]["hard_classes"] == [entry["index"] for entry in found["classes"]] != []
    report = (finished / "report.md").read_text(encoding="utf-8")
    for phrase in (
        "Synthetic data",
        "trained on part of the data",
        "never reached",
        found["classes"][0]["name"],
    ):
        assert phrase in report


def test_permuted_test_labels_change_no_weight_and_no_choice(finished, tmp_path):
    random = np.random.default_rng(0)
    store = altered_store(
        tmp_path / "store", lambda c: {} if c.in_train["xsub"] else {"label": int(random.integers(8))}
    )
    launch_json(write_study(tmp_path, store, **SECTIONS))
    outputs = (finished, tmp_path / "out")
    before, after = (json.loads((output / "hard_classes.json").read_text())[0]["classes"] for output in outputs)
    assert before == after
    for rows in zip(*map(result_rows, outputs), strict=True):
        assert rows[0]["trial"] != rows[1]["trial"]
        if rows[0]["stream"] != "fused":
            files = (o / "trials" / row["trial"] / "model.safetensors" for o, row in zip(outputs, rows, strict=True))
            torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)


def test_launching_again_trains_only_what_is_missing(study, finished):
    output, wider = study.parent / "out", "experiments.seeds.grid.train.seed=[0, 1]"
    assert launch_json(study, "--dry-run")["pending"] == launch_json(study)["trained"] == 0
    assert result_rows(output) == result_rows(finished)
    assert launch_json(study, wider, "--dry-run")["pending"] == launch_json(study, wider)["trained"] == 1
    assert contents(finished / "trials").items() < contents(output / "trials").items()


def test_an_added_decay_reruns_one_training_and_keeps_the_old(study, finished):
    assert launch_json(study, "experiments.ema.grid.train.ema=[0.05]")["trained"] == 1
    [replaced] = (study.parent / "out" / "replaced").iterdir()
    assert contents(replaced) == contents(finished / "trials" / result_rows(finished)[3]["trial"])
    assert launch_json(study)["trained"] == 0  # the decays that it had are still there


def test_changed_code_stops_the_launch_until_the_user_chooses(study):
    output = study.parent / "out"
    age(output, "*joint_vel*")
    for arguments in ([], ["hard_classes.seeds=[0, 1, 3]"]):  # in the second, it is not yet known to be used
        refused = launch(study, *arguments)
        assert refused.exit_code == 1
        assert "--keep-old" in refused.stderr
    assert launch_json(study, "--keep-old")["trained"] == 0
    assert launch_json(study)["trained"] == 0  # the answer is remembered
    assert "earlier version of the training code" in (output / "report.md").read_text(encoding="utf-8")
    assert launch_json(study, "--retrain-old")["trained"] == 1
    assert launch_json(study)["trained"] == 0
    assert len(list((output / "replaced").iterdir())) == 1


def test_finding_no_hard_class_is_an_outcome(tmp_path, store):
    """On the test split, the first baseline then turns out to be the ablation's baseline too."""
    sections = SECTIONS | {
        "experiments": {"ablation": {"grid": {"variant": "baseline"}}},
        "selection": "test",
    }
    study = write_study(tmp_path, store, **sections)
    outcome = launch_json(study, "hard_classes={seeds: [0], accuracy_below: 0}")
    assert (outcome["trainings"], outcome["trained"], outcome["pending"]) == (2, 1, 0)
    report = (tmp_path / "out" / "report.md").read_text(encoding="utf-8")
    assert "no class is hard" in report
    assert "Selected on the test split" in report


def test_a_serial_launch_obeys_omp_num_threads(tmp_path, store, monkeypatch):
    monkeypatch.setattr("harness.sites.usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    launch_json(write_study(tmp_path, store), "resources.gpu=0")
    [record] = tmp_path.glob("out/trials/*/trial.json")
    assert json.loads(record.read_text())["environment"]["device"].endswith("× 1")


def test_a_diverged_trial_fails_alone(tmp_path, store):
    study = write_study(tmp_path, store, experiments={"lr": {"grid": {"train.lr": [1e30, 0.01]}}})
    result = launch(study, "train.epochs=2")
    assert result.exit_code == 1
    assert "not finite" in result.stderr
    assert "Traceback" not in result.stderr
    assert [json.loads(row["grid"]) for row in result_rows(tmp_path / "out")] == [{"train.lr": 0.01}]


def test_trials_that_wait_for_a_failed_baseline_do_not_start(tmp_path, store):
    result = launch(
        write_study(tmp_path, store, **SECTIONS), "variants.baseline.train.lr=1e30", "hard_classes.seeds=[0]"
    )
    assert result.exit_code == 1
    assert "2 more depend on those" in result.stderr
    assert result_rows(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("resources.cpu=9999", "this machine has"),
        ("train.ema_warmup=false", "of the initial weights"),
        ("hard_classes=[wav]", "Did you mean 'wave'"),
        ("data.split=xset", "no split"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_before_training(tmp_path, store, override, message):
    result = launch(write_study(tmp_path, store), override)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_full_grid_without_ntu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = launch_json(CONFIGS / "full_grid.yaml", "--dry-run")
    assert (plan["cells"], plan["trainings"], plan["pending"]) == (22, 14, 14)
    result = launch(CONFIGS / "full_grid.yaml")
    assert result.exit_code == 1
    assert "rose1.ntu.edu.sg" in result.stderr
    assert "configs/demo.yaml" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_fusion_weights_are_fitted_without_the_test_split(tmp_path, store):
    experiments = {"streams": {"grid": {"data.stream": ["bone", "joint"]}, "fuse": True, "fit_weights": True}}
    permuted = altered_store(tmp_path / "store", lambda c: {} if c.in_train["xsub"] else {"label": (c.label + 3) % 8})
    found = []
    for output, data in ((tmp_path / "a/out", store), (tmp_path / "b/out", permuted)):
        assert launch_json(write_study(output.parent, data, experiments=experiments))["trained"] == 4
        bone, joint, *twins, fused = result_rows(output)
        assert [(row["evaluated_on"], row["test_top1"]) for row in twins] == [("validation", "")] * 2
        found.append(weights := list(json.loads((output / fused["weights"]).read_text())["weights"].values()))
        parts = [Scores.load(output / row["scores"]).probabilities for row in (bone, joint, fused)]
        np.testing.assert_allclose(np.average(parts[:2], axis=0, weights=weights), parts[2], atol=1e-6)
    assert found[0] == found[1] != [0.5, 0.5]


def test_the_full_grid_from_raw_ntu_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (subject, action) in enumerate(np.ndindex(5, 3)):
        write_ntu(tmp_path / "data/nturgb+d_skeletons", f"S001C001P{subject + 1:03}R001A{action + 1:03}", 5, seed)
    small = [f"model={json.dumps(TINY['model'])}", "data.frames=4", "train.epochs=1", "train.ema_warmup=true"]
    outcome = launch_json(CONFIGS / "full_grid.yaml", *small)
    assert (outcome["trained"], len(outcome["results"])) == (14, 23)
    assert "the standard benchmark has 40,091" in (tmp_path / "results/full_grid/report.md").read_text("utf-8")
