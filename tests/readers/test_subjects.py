"""No person is on both sides of a split that the harness makes, and a store says how its split was made."""

import json
import re

import pytest

from harness.data.split_facts import split_facts
from harness.data.subjects import unify_subjects
from harness.errors import HarnessError
from harness.study.holdout import held_out_by, held_out_rows
from tests.helpers import TINY, launch, launch_json, write_study
from tests.own_files import csv_table, made_up_clips, stored, write_csv

CLIPS = made_up_clips(12, people=1)


def poses_with(folder, clips=CLIPS, **columns):
    """Write a CSV with more columns, each given as a value for each clip."""
    header, *rows = csv_table(clips)
    rows = [[*row, *(values[int(row[0].removeprefix("clip"))] for values in columns.values())] for row in rows]
    return write_csv(folder / "poses.csv", [[*header, *columns], *rows])


@pytest.mark.parametrize(
    "spellings",
    [["0", "00", "0.0", "0,00"], ["S01", "s1", "s_01", "S 1", "s-001", "\uff33\uff11"], ["Ann Lee", "ann_lee"]],
)
def test_spellings_of_one_subject(spellings):
    assert set(unify_subjects(spellings)) == {spellings[0]}


def test_different_subjects_stay_apart():
    names = ["1", "10", "100", "1.1", "11", "s1", "p1", "1a", "राम", "रमा"]
    assert unify_subjects(names) == names


def test_a_person_in_two_spellings_is_on_one_side(tmp_path):
    subjects = [str(clip // 4).zfill(1 + clip % 4) for clip in range(12)]
    store = stored("csv", poses_with(tmp_path, subject=subjects))
    assert store.counts("default") == (8, 4)
    assert len({row // 4 for row in store.rows("default", "test")}) == 1


@pytest.mark.parametrize("blank", ["", "NaN", "unknown"])
def test_a_clip_without_its_subject_is_refused_or_skipped(blank, tmp_path):
    source = poses_with(tmp_path, subject=[blank, *"aaabbbbcccc"])
    with pytest.raises(HarnessError, match="clip0 has no subject"):
        stored("csv", source)
    store = stored("csv", source, skip_bad=True)
    facts = split_facts(store, "default")
    assert [entry.id for entry in store.manifest.skipped] == ["clip0"]
    assert facts.method == "subject"
    assert (facts.train_subjects, facts.test_subjects, facts.shared_subjects) == (2, 1, ())


def test_validation_is_refused_where_a_subject_is_blank(tmp_path):
    store = stored("csv", poses_with(tmp_path, subject=["", *"aabbbcccddd"], split=["train"] * 9 + ["test"] * 3))
    assert split_facts(store, "default").clips_without_subject == 1
    with pytest.raises(HarnessError, match="not known for 1 of the training clips, such as clip0"):
        held_out_rows(store, "default", runs=3)


def test_the_ways_out_of_a_blank_subject_work(tmp_path):
    source = poses_with(tmp_path, subject=["", *"aabbbcccddd"], split=["train"] * 9 + ["test"] * 3)
    recipe = TINY | {"data": TINY["data"] | {"split": "default"}}
    study = write_study(tmp_path, stored("csv", source), recipe=recipe, evaluate_on="validation")
    message = launch(study, "--dry-run").stderr
    assert "remove `search`, `fit_weights` and `evaluate_on`" in message
    assert launch(study, "--dry-run", "evaluate_on=null").exit_code == 0

    [advised] = re.findall(r"\{.*\}", message)
    (tmp_path / "blank.txt").write_text("clip0\n")
    dataset = json.loads(advised) | {"exclude": str(tmp_path / "blank.txt")}
    study = write_study(tmp_path, datasets={"toy": dataset}, recipe=recipe, evaluate_on="validation")
    assert launch_json(study)["results"]


def test_validation_keeps_spellings_of_one_subject_together(tmp_path):
    subjects = ["1", "01", "001", "2", "02", "002", "3", "03", "003", "4", "4", "4"]
    store = stored("csv", poses_with(tmp_path, subject=subjects, split=["train"] * 9 + ["test"] * 3))
    assert held_out_by(store, "default", runs=3) == "subject"
    assert sorted(held_out_rows(store, "default", runs=3)) == [(0, 1, 2), (3, 4, 5), (6, 7, 8)]


def test_validation_keeps_copies_of_a_clip_together(tmp_path):
    clips = CLIPS | {"clip2": CLIPS["clip0"], "clip4": CLIPS["clip0"]}
    store = stored("csv", poses_with(tmp_path, clips, split=["train"] * 9 + ["test"] * 3))
    folds = held_out_rows(store, "default", runs=3)
    assert sorted(len({0, 2, 4} & set(fold)) for fold in folds) == [0, 0, 3]


def test_subjects_on_both_sides_of_a_given_split_are_named(tmp_path):
    store = stored(
        "csv", poses_with(tmp_path, subject=[*"aaaabbbbb", "B", "c", "c"], split=["train"] * 9 + ["test"] * 3)
    )
    facts = split_facts(store, "default")
    assert (facts.method, facts.shared_subjects) == ("given", ("b",))
    assert "1 of the 2 test subjects also have training clips" in facts.describe()


def test_a_split_without_subjects_says_so(tmp_path):
    store = stored("csv", poses_with(tmp_path))
    assert split_facts(store, "default").method == "class"
    assert "whether the same people are on both sides is not known" in split_facts(store, "default").describe()
    store.manifest.split_methods.clear()  # as in a store from before they were recorded
    assert split_facts(store, "default").method == "unrecorded"


def test_a_benchmarks_splits(store):
    assert split_facts(store, "xsub").describe() == (
        "It is the benchmark's own split. No subject is on both sides (4 for training, 2 for testing)."
    )
    assert len(split_facts(store, "xview").shared_subjects) == 6
