import json

import numpy as np
import pytest

from harness.models import NETWORKS
from harness.scores import Scores
from tests.helpers import SMALL_IMAGES, harness, launch_json, write_study

OTHERS = [name for name in NETWORKS if NETWORKS[name] is not NETWORKS["ma_stgcn"]]  # that one has tests of its own


@pytest.mark.parametrize(("name", "people"), [*((name, "apart") for name in OTHERS), ("ma_stgcn", "together")])
def test_it_learns_and_then_predicts_and_exports(name, people, store, tmp_path):
    settings = [f"{key}={value}" for key, value in SMALL_IMAGES.items()] + [
        f"model.people={people}",
        "train.batch_size=8",
        "train.precision=fp32",
    ]
    settings += [f"model.name={name}", "model.width=8", "train.epochs=4", "train.lr=null", "train.ema=0"]
    [result] = launch_json(write_study(tmp_path, store), *settings)["results"]
    history = json.loads((tmp_path / "out/trials" / result["trial"] / "trial.json").read_text())["history"]
    assert history[-1]["loss"] < history[0]["loss"]
    assert result["flops"] > 0
    harness("evaluate", tmp_path / "out", store.folder, "--out", tmp_path / "again.parquet")
    scores = (
        Scores.load(path).probabilities for path in (tmp_path / "again.parquet", tmp_path / "out" / result["scores"])
    )
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert json.loads(harness("export", tmp_path / "out", tmp_path / "a.onnx", "--json").stdout)["difference"] < 1e-4
