"""No command destroys a file that it did not write for the same purpose."""

import shutil

import onnx
import pytest
import torch

from harness.errors import HarnessError
from harness.inference import load
from harness.inference.convert import save_converted
from harness.models import build
from harness.models.saved import SavedModel
from harness.scores import Scores
from tests.helpers import harness, recipe, result_rows


def assert_left_alone(file, *arguments):
    before = file.read_bytes()
    result = harness(*arguments)
    assert result.exit_code == 1
    assert file.name in result.stderr.replace("\n", "")
    assert file.read_bytes() == before


def test_evaluate_and_fuse_replace_only_their_own_scores(output, store, tmp_path):
    copied_store = shutil.copytree(store.folder, tmp_path / "store")
    rows = result_rows(shutil.copytree(output, tmp_path / "out"))
    joint, bone, fused = (tmp_path / "out" / row["scores"] for row in rows)
    (tmp_path / "notes.parquet").write_text("my notes")
    evaluate = ["evaluate", output, copied_store, "--out"]
    fuse = ["fuse", joint, bone, "--out"]

    for file in (copied_store / "clips.parquet", joint, fused, tmp_path / "notes.parquet"):
        assert_left_alone(file, *evaluate, file)
        assert_left_alone(file, *fuse, file)

    evaluated, own_fusion = tmp_path / "evaluated.parquet", tmp_path / "fused.parquet"
    for _ in range(2):
        assert harness(*evaluate, evaluated).exit_code == 0
        assert harness(*fuse, own_fusion).exit_code == 0
    assert len(Scores.load(evaluated).ids) == 48
    assert_left_alone(evaluated, *fuse, evaluated)
    assert_left_alone(own_fusion, *evaluate, own_fusion)
    assert_left_alone(own_fusion, "fuse", joint, own_fusion, "--out", own_fusion)


def test_export_leaves_other_onnx_files(output, tmp_path):
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "detector", [], [])), tmp_path / "detector.onnx")
    (tmp_path / "notes.onnx").write_text("my notes")
    for name in ("detector.onnx", "notes.onnx"):
        assert_left_alone(tmp_path / name, "export", output, tmp_path / name)


def test_convert_replaces_only_a_conversion_of_the_same_weights(output, store, tmp_path):
    network = build(recipe(), store.task())
    first = SavedModel(network, recipe(), store.task())
    corrected = first._replace(recipe=recipe({"data.stream": "bone"}))
    save_converted(first, tmp_path / "converted")
    file = save_converted(corrected, tmp_path / "converted")
    assert load(file).models[0].recipe.data.stream == "bone"

    trained = shutil.copy(output / result_rows(output)[0]["weights"], tmp_path / "trained.safetensors")
    notes = tmp_path / "notes.safetensors"
    notes.write_text("my notes")
    with torch.no_grad():
        network.head.bias += 1
    for existing in (file, trained, notes):
        before = existing.read_bytes()
        with pytest.raises(HarnessError, match="left as it is"):
            save_converted(first, existing)
        assert existing.read_bytes() == before


def test_an_output_in_a_bucket_is_refused_and_not_written_to_a_local_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [
        ["evaluate", "model", store.folder, "--out", "s3://bucket/scores.parquet"],
        ["fuse", "joint", "bone", "--out", "s3://bucket/scores.parquet"],
        ["export", "model", "s3://bucket/model.onnx"],
        ["convert", "ctrgcn", "weights.pt", "s3://bucket/model", "--stream", "bone"],
        ["show", store.folder, "0", "--out", "s3://bucket/clip.gif"],
        ["init", store.folder, "--out", "s3://bucket/study.yaml"],
    ]
    for command in commands:
        assert "writes only to a disk" in harness(*command).stderr
    assert list(tmp_path.iterdir()) == []
