import json
import pickle

import numpy as np
import pytest

from tests.helpers import harness
from tests.own_files import RunsCode, made_up_clips, write_npz

LOGITS = np.random.default_rng(0).normal(size=(2, 30, 5)).astype(np.float32)
NAMES, LABELS = [f"clip{number}" for number in range(30)], [number % 5 for number in range(30)]


def pickled(path, content):
    path.write_bytes(pickle.dumps(content))
    return path


def fused(*arguments):
    return json.loads(harness("fuse", *arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("stgcn", [84.23, 80.78, 84.88, 86.18]),
        ("2sagcn", [82.51, 84.02, 87.04, 87.26]),
        ("msg3d", [90.93, 90.06, 92.66, 92.66]),
    ],
)
def test_published_scores_on_ucla(model, expected, real_data):
    folder = real_data("ucla-scores") / "ucla-scores"
    files = [
        *(folder / f"{stream}_result_{model}.pkl" for stream in ("joint", "bone")),
        "--labels",
        folder / "val_label.pkl",
    ]
    found = [*fused(*files)["streams"], fused(*files), fused(*files, "--logits")]
    assert [round(entry["top1"], 2) for entry in found] == expected


@pytest.fixture
def files(tmp_path):
    scores = [pickled(tmp_path / f"{n}.pkl", dict(zip(NAMES, LOGITS[n], strict=True))) for n in range(2)]
    return [*scores, "--labels", pickled(tmp_path / "labels.pkl", (NAMES, LABELS)), "--weights", "0.7,0.3"]


def test_the_order_of_clips_does_not_matter(files):
    softmax = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=-1, keepdims=True)
    before = fused(*files)
    pickled(files[1], dict(zip(NAMES[::-1], LOGITS[1, ::-1], strict=True)))
    assert fused(*files) == before
    assert before["top1"] == pytest.approx(
        100 * np.mean((0.7 * softmax[0] + 0.3 * softmax[1]).argmax(axis=1) == LABELS)
    )


def test_different_clips_are_refused(files):
    pickled(files[1], dict(zip(NAMES[1:], LOGITS[1], strict=False)))
    assert f"1 only in {files[0]}, such as clip0" in harness("fuse", *files).stderr


def test_positions_need_as_many_labels(files):
    assert (
        "29 clips, known only by their positions"
        in harness("fuse", pickled(files[0], list(LOGITS[0, 1:])), *files[2:4]).stderr
    )


def test_scores_that_would_run_code_are_refused(files, tmp_path):
    pickled(files[1], RunsCode(tmp_path / "ran"))
    assert (harness("fuse", *files).exit_code, (tmp_path / "ran").exists()) == (1, False)


@pytest.mark.parametrize("key", ["test_{}".format, np.int64])
def test_positional_keys_take_their_labels_from_an_npz(key, tmp_path):
    scores = pickled(tmp_path / "a.pkl", {key(1): np.array([0, 3.0]), key(0): np.array([3.0, 0])})
    assert fused(scores, "--labels", write_npz(tmp_path / "a.npz", made_up_clips(joints=25)))["top1"] == 100


def test_labels_may_be_a_spreadsheet(files, tmp_path):
    before = fused(*files)
    rows = "".join(f"{name};{label}\r\n" for name, label in sorted(zip(NAMES, LABELS, strict=True)))
    (tmp_path / "labels.csv").write_text("clip;label\r\n" + rows, encoding="utf-8-sig")
    assert fused(*files, "--labels", tmp_path / "labels.csv") == before
