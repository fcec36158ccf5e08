"""`evaluate_on: validation`: whole studies that never read a test clip."""

import numpy as np
import pytest

from harness.scores import Scores
from tests.helpers import altered_store, launch, launch_json, result_rows, table, write_study

SECTIONS = {
    "evaluate_on": "validation",
    "note": "A <first> try",
    "experiments": {
        "streams": {"grid": {"data.stream": ["bone", "joint"], "train.seed": [0, 1, 2]}, "fuse": True},
        "ema": {"grid": {"train.ema": [0, 0.999]}},
    },
}


@pytest.fixture(scope="module")
def output(tmp_path_factory, store):
    study = write_study(tmp_path_factory.mktemp("validation"), store, **SECTIONS)
    assert [launch_json(study)["trained"] for _ in range(2)] == [6, 0]
    return study.parent / "out"


def test_three_seeds_score_each_training_clip_once(output, store):
    rows = result_rows(output)
    assert {(row["evaluated_on"], row["trained_on"], row["test_top1"]) for row in rows} == {("validation", "part", "")}
    scored = [id for row in rows if row["stream"] == "fused" for id in Scores.load(output / row["scores"]).ids]
    assert sorted(scored) == sorted(store.column("id")[store.rows("xsub", "train")])
    assert not list(output.glob("trials/*/*test*"))


def test_the_report_says_so_and_pairs_the_runs(output):
    report = (output / "report.md").read_text(encoding="utf-8")
    assert "Validation only" in report
    assert "Each run is scored on" in report
    assert "on the test split unless" not in report
    assert [row["Verdict"] for row in table(output, "table3-streams")][:2] == ["reference", "inconclusive"]


def test_the_studys_note_is_text_at_the_top(output):
    page = (output / "report.html").read_text(encoding="utf-8")
    assert page.index("A &lt;first&gt; try") < page.index("<table")


def test_other_test_clips_change_nothing(output, tmp_path):
    other = altered_store(tmp_path / "store", lambda c: {} if c.in_train["xsub"] else {"points": c.points[:, ::-1]})
    launch_json(write_study(tmp_path, other, **SECTIONS))
    for rows in zip(result_rows(output), result_rows(tmp_path / "out"), strict=True):
        pair = (Scores.load(o / row["scores"]) for o, row in zip((output, tmp_path / "out"), rows, strict=True))
        np.testing.assert_array_equal(*(scores.probabilities for scores in pair))


@pytest.mark.parametrize("override", ["hard_classes={}", "experiments.streams.fit_weights=true"])
def test_nothing_is_fitted_to_the_clips_that_it_scores(tmp_path, store, override):
    result = launch(write_study(tmp_path, store, **SECTIONS), override)
    assert result.exit_code == 1
    assert "the very clips" in result.stderr
