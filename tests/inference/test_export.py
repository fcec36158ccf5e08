import json

import numpy as np
import onnxruntime
import pytest
import torch

from harness.errors import HarnessError
from harness.inference import Recogniser, export, load
from harness.layouts import COCO
from harness.models.saved import SavedModel
from harness.scores import Scores
from harness.task import Task
from tests.helpers import clips_of, harness, recipe, result_rows


def test_one_file_gives_the_studys_fused_scores(output, store, tmp_path):
    assert json.loads(harness("export", output, tmp_path / "a.onnx", "--json").stdout)["difference"] < 1e-4
    session, scores = (
        onnxruntime.InferenceSession(tmp_path / "a.onnx"),
        Scores.load(output / result_rows(output)[2]["scores"]),
    )
    points, clips = np.full((len(scores.ids), 2, 90, 15, 3), np.nan, np.float32), clips_of(store)
    for row, id in zip(points, scores.ids, strict=True):
        row[: len(clips[id]), : clips[id].shape[1]] = clips[id]
    np.testing.assert_allclose(session.run(None, {"points": points})[0], scores.probabilities, atol=1e-4)
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == load(output).classes
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()


class Linear(torch.nn.Module):
    def __init__(self, bias_when_traced=0):
        super().__init__()
        self.head, self.bias = torch.nn.Linear(2 * 3 * 6 * 17, 2), torch.tensor([bias_when_traced, 0.0])

    def forward(self, clips, present):
        return self.head(clips.flatten(1)) + self.bias * torch.compiler.is_compiling()


def recogniser(network, changes=None, planar=False):
    task = Task(layout=COCO, classes=("a", "b"), bodies=2, planar=planar)
    return Recogniser([SavedModel(network, recipe(changes), task)], [1], torch.device("cpu"), "fp32")


@pytest.mark.parametrize(
    ("changes", "planar"),
    [({}, True), ({"data.normalise": "view"}, False), ({"data.preprocessing": "ctrgcn_ntu120"}, False)],
)
def test_each_preprocessing_is_inside(changes, planar, tmp_path):
    assert export.export(recogniser(Linear(), changes, planar), tmp_path / "a.onnx") < 1e-4


def test_a_file_that_disagrees_with_torch_is_not_written(tmp_path):
    with pytest.raises(HarnessError, match="differs from torch"):
        export.export(recogniser(Linear(bias_when_traced=1)), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
