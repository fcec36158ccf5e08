import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from harness.artifacts import TrialFolder
from harness.data.batches import Batches
from harness.errors import HarnessError
from harness.models import saved
from harness.scores import Scores
from tests.helpers import decoded, run, trial

CPU = torch.device("cpu")
EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_it_learns(store, tmp_path, precision):
    changes = {
        "model.width": 16,
        "train.epochs": 16,
        "train.batch_size": 16,
        "train.lr": 0.05,
        "train.precision": precision,
    }
    folder = run(trial(store, changes, evaluate_every=5), tmp_path)
    assert [epoch.epoch for epoch in folder.record().history if epoch.top1] == [1, 5, 10, 15, 16]
    assert Scores.load(folder.finished / "scores.parquet").top_k(1) > 40  # chance is 12.5


def test_a_decay_from_a_shared_training_equals_its_own_training(store, tmp_path):
    changes = {"train.epochs": 2, "train.ema_warmup": False}
    shared = trial(store, changes, decays=(0.5, 0.0, 0.25))
    together, heads = run(shared, tmp_path / "shared").finished, set()
    for decay in shared.decays:
        alone = run(trial(store, changes | {"train.ema": decay}), tmp_path / str(decay)).finished
        weights = load_file(together / shared.weights_file(decay))
        torch.testing.assert_close(weights, load_file(alone / "model.safetensors"), **EXACT)
        assert (together / shared.scores_file(decay)).read_bytes() == (alone / "scores.parquet").read_bytes()
        heads.add(weights["head.weight"].sum().item())
    assert len(heads) == 3


def test_saved_weights_give_the_saved_scores(store, tmp_path):
    folder = run(trial(store, {"train.precision": "fp32"}), tmp_path).finished
    model = saved.load(folder / "model.safetensors")
    assert tuple(model) == (model.network, model.recipe, model.task)  # as the manual unpacks it
    scores = Scores.load(folder / "scores.parquet")
    rows = store.rows("xsub", "test")
    with torch.no_grad():
        probabilities = model.network(Batches(decoded(store), model.recipe, CPU).load(rows).clips).softmax(dim=1)
    assert scores.ids.tolist() == store.column("id")[rows].tolist()
    np.testing.assert_allclose(probabilities, scores.probabilities, atol=1e-5)


def test_held_out_and_test_clips_are_never_trained_on(store, tmp_path, monkeypatch):
    load = Batches._load
    trained = set()

    def watched(self, rows, draws, size):
        if draws is not None:
            trained.update(rows)
        return load(self, rows, draws, size)

    monkeypatch.setattr(Batches, "_load", watched)
    rows = store.rows("xsub", "train").tolist()
    folder = run(trial(store, held_out=rows[:48]), tmp_path).finished
    assert trained == set(rows[48:])
    assert Scores.load(folder / "scores.parquet").ids.tolist() == store.column("id")[rows[:48]].tolist()
    assert len(Scores.load(folder / "scores-test.parquet").ids) == 48


def test_divergence_fails_the_trial_with_its_cause(store, tmp_path):
    made = trial(store, {"train.lr": 1e30, "train.epochs": 3})
    with pytest.raises(HarnessError, match=r"not finite.*train\.lr"):
        run(made, tmp_path)
    assert TrialFolder(tmp_path, made.name).record() is None
