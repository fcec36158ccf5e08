"""What a launch makes of finished and unfinished trials after an upgrade, and of damaged ones."""

import itertools
import subprocess
import sys

import pytest

from harness import fingerprints
from harness.artifacts import Inventory
from harness.models import p_lstm
from harness.training import probe
from tests.helpers import ROOT, TINY, launch, launch_json, write_study
from tests.test_faults import failing

KEPT = "earlier version of the training code"


@pytest.fixture
def study(tmp_path, store):
    lstm = TINY | {"model": {"name": "p_lstm", "width": 4}, "train": TINY["train"] | {"epochs": 2}}
    return write_study(tmp_path, store, recipe=lstm)


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """A function that changes the hash of the harness's code, as a reworded message does."""
    versions = itertools.count()
    package = tmp_path / "package"
    package.mkdir()

    def install():
        (package / "messages.py").write_text(f"GREETING = {next(versions)}")
        monkeypatch.setattr(fingerprints, "PACKAGE", package)
        fingerprints.code_fingerprint.cache_clear()

    yield install
    fingerprints.code_fingerprint.cache_clear()


def report(study):
    return (study.parent / "out/report.md").read_text(encoding="utf-8")


def test_an_upgrade_that_computes_the_same_asks_nothing_and_is_probed_once(study, upgrade, monkeypatch):
    launch_json(study)
    upgrade()
    assert launch_json(study, "--dry-run")["from_old_code"] == []
    assert launch_json(study, "--retrain-old")["trained"] == 0
    assert KEPT not in report(study)
    monkeypatch.delattr(probe, "probe_training")
    assert len(launch_json(study)["results"]) == 1


def test_such_an_upgrade_continues_a_checkpoint(study, upgrade, monkeypatch):
    began = failing(monkeypatch, [None, KeyboardInterrupt()])
    assert launch(study).exit_code == 130
    upgrade()
    launch_json(study)
    assert began == [1, 2, 2]
    assert KEPT not in report(study)


def test_a_real_change_is_asked_about_once_for_each_change(study, upgrade, monkeypatch):
    launch_json(study)
    monkeypatch.setattr(p_lstm, "DROPOUT", 0.4)
    upgrade()
    assert "other figures in: network" in launch(study).stderr
    assert launch_json(study, "--keep-old")["trained"] == 0

    upgrade()
    assert launch_json(study)["trained"] == 0
    assert KEPT in report(study)

    monkeypatch.setattr(p_lstm, "DROPOUT", 0.3)
    upgrade()
    assert "--keep-old" in launch(study).stderr


def test_the_answer_to_retrain_outlasts_an_interruption(study, upgrade, monkeypatch):
    launch_json(study)
    monkeypatch.setattr(p_lstm, "DROPOUT", 0.4)
    upgrade()
    began = failing(monkeypatch, [None, KeyboardInterrupt()])
    assert launch(study, "--retrain-old").exit_code == 130
    assert launch_json(study)["trained"] == 1
    assert began == [1, 2, 2]
    assert KEPT not in report(study)


def test_planning_under_the_same_code_loads_no_torch(study):
    launch_json(study)
    script = (
        "import sys; from harness.launch import app; "
        f"app([{str(study)!r}, '--dry-run'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "0 pending" in done.stdout


@pytest.mark.parametrize("name", ["model.safetensors", "scores.parquet"])
def test_a_result_that_was_cut_short_is_trained_again(study, name):
    launch_json(study)
    output = study.parent / "out"
    [file] = output.glob(f"trials/*/{name}")
    whole = file.read_bytes()
    for size in (0, 7, 100, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        assert Inventory(output).whole(file.parent.name) is None
    assert launch_json(study)["trained"] == 1
    assert file.stat().st_size == len(whole)
