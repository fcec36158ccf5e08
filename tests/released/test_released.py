"""What users stored with commit 6e21305 opens whole, and predicts as it did. `make_project.py` wrote the files."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from harness import inference
from harness.artifacts import Inventory
from harness.data.store import Store
from tests.helpers import clips_of, harness, launch, launch_json

STABLE_COLUMNS = ("trial", "model", "stream", "top1", "clips", "parameters")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Unpack the project, and work in it."""
    with tarfile.open(Path(__file__).with_name("version1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for module in ("own_network", "own_layers"):
        sys.modules.pop(module, None)


def expected(part):
    return json.loads(Path("expected.json").read_text())[part]


def stable_columns(results):
    return [{column: result[column] for column in STABLE_COLUMNS} for result in results]


def test_a_store_has_all_its_clips():
    store = Store(Path("store"))
    assert store.counts("default") == (12, 6)
    assert store.manifest.classes == ("bow", "kick", "wave")
    for id, points in clips_of(store).items():
        np.testing.assert_array_equal(points, np.load(f"clips/{id}.npy"))


def test_models_and_their_fusion_predict_the_same():
    for path, clips in expected("predictions").items():
        model = inference.load(path, network="own_network:Net")
        found = {clip.id: clip.probabilities for clip in model.predict_files("clips/test")}
        assert found.keys() == clips.keys()
        for id, probabilities in clips.items():
            assert found[id] == pytest.approx(probabilities, abs=1e-5), path


def test_a_finished_study_is_reported_without_a_launch():
    reported = harness("report", "finished", "--json")
    assert reported.exit_code == 0, reported.stderr
    assert stable_columns(json.loads(reported.stdout)["results"]) == stable_columns(expected("results"))


def test_a_finished_study_is_not_trained_again():
    assert "since 4 of this study's trials began" in launch("finished.yaml").stderr
    assert launch_json("finished.yaml", "--keep-old")["trained"] == 0
    outcome = launch_json("finished.yaml")
    assert outcome["trained"] == 0
    assert stable_columns(outcome["results"]) == stable_columns(expected("results"))

    Path("own_layers.py").write_text("def summarise(clips):\n    return clips.mean(dim=3).flatten(1)\n")
    assert launch_json("finished.yaml", "--dry-run")["pending"] == 1


def test_renaming_the_layouts_file_trains_nothing():
    Path("stick.yaml").rename("figure.yaml")
    assert launch_json("finished.yaml", "datasets.toy.layout=figure.yaml", "--keep-old")["trained"] == 0


def test_an_lstm_that_got_sgd_for_its_high_rate_is_found():
    assert "set train.optimizer=sgd to keep that trial" in launch("high_rate.yaml", "--keep-old").stderr
    assert launch_json("high_rate.yaml", "train.optimizer=sgd", "--keep-old")["trained"] == 0


def test_a_checkpoint_resumes_to_the_weights_that_its_own_code_reached():
    launch_json("unfinished.yaml", "--keep-old")
    [(name, record)] = Inventory(Path("unfinished")).records.items()
    undisturbed = Inventory(Path("finished")).records[name]

    assert record.history[0].ended < Path("expected.json").stat().st_mtime  # so it was restored, not trained again
    losses = [epoch.loss for epoch in record.history]
    assert losses == pytest.approx([epoch.loss for epoch in undisturbed.history], abs=1e-3)
    resumed_weights = load_file(f"unfinished/trials/{name}/model.safetensors")
    undisturbed_weights = load_file(f"finished/trials/{name}/model.safetensors")
    torch.testing.assert_close(resumed_weights, undisturbed_weights, rtol=1e-2, atol=1e-3)
