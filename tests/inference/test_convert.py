import numpy as np
import torch

from harness.inference import load
from tests.helpers import harness
from tests.own_files import RunsCode


def test_an_official_checkpoint_gives_the_official_logits(shared, tmp_path):
    official = torch.load(shared("reference/ctrgcn_weights.pt"), weights_only=True)
    torch.save({f"module.{key}": value for key, value in official.items()}, tmp_path / "runs-65.pt")
    assert harness("convert", "ctrgcn", tmp_path / "runs-65.pt", tmp_path / "model", "--stream", "bone").exit_code == 0
    [model], reference = load(tmp_path / "model").models, np.load(shared("reference/ctrgcn_outputs.npz"))
    with torch.no_grad():
        logits = model.network(torch.from_numpy(reference["input"]).float())
    np.testing.assert_allclose(logits, reference["eval_logits"], atol=1e-4)
    data = model.recipe.data
    assert (data.stream, data.frames, data.preprocessing) == ("bone", 64, "ctrgcn_ntu60")


def test_other_checkpoints_are_refused_and_nothing_runs(tmp_path):
    for content, message in [(RunsCode(tmp_path / "ran"), "refused"), ({"a": torch.zeros(1)}, "no 'fc.weight'")]:
        torch.save(content, tmp_path / "a.pt")
        assert message in harness("convert", "ctrgcn", tmp_path / "a.pt", tmp_path / "out", "--stream", "bone").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]
