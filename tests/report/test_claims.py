"""What a report claims, on studies whose scores are made up so that nothing has to be trained."""

import numpy as np
import pytest

from harness.artifacts import Epoch, Record, TrialFolder
from harness.fingerprints import code_fingerprint
from harness.report import write_report
from harness.report.findings import Findings
from harness.scores import Scores
from harness.study.outline import Outliner
from harness.study.plan import make_plan
from harness.study.spec import load_study
from harness.study.state import State
from tests.helpers import OWN_NETWORK, altered_store, harness, result_rows, table, write_study
from tests.own_files import csv_table, made_up_clips, stored, write_csv

VARIANTS = {"baseline": {"model.name": "te_stgcn"}, "light": {"model.drop_path": 0, "train.ema": 0}}
STREAMS = {"data.stream": ["joint", "bone"]}


def reported(folder, store, *overrides, right=lambda recipe, row: True, **sections):
    """The output of a study in which `right` says which test clips each training gets right."""
    file = write_study(folder, store, **sections)
    state = State(make_plan(load_study(file, overrides)), {"toy": store})
    classes = len(store.manifest.classes)
    for key in state.plan.trainings:
        trial = state.order(key)
        rows = store.rows(trial.recipe.data.split, "test")
        labels = store.column("label")[rows].astype(np.int64)
        is_right = [right(trial.recipe, row) for row in range(len(rows))]
        probabilities = np.eye(classes, dtype=np.float32)[np.where(is_right, labels, (labels + 1) % classes)]
        files = TrialFolder(state.output, state.names[key])
        for decay in trial.decays:
            scores = Scores(store.column("id")[rows].astype(str), labels, probabilities)
            scores.save(files.results / trial.scores_file(decay))
        epoch = Epoch(epoch=1, seconds=1, lr=0.1, loss=1, train_top1=50, top1=dict.fromkeys(trial.decays, 50))
        facts = {"train_clips": 96, "parameters": 1000, "environment": {}}
        files.publish(Record(trial=trial, code=code_fingerprint(), history=[epoch], **facts))
    write_report(Findings(state.output, Outliner(state, file).write({})))
    return state.output


def own_store(folder, clips, **columns):
    """A store from a CSV file with more columns, each a function of the clip's number."""
    header, *rows = csv_table(clips)
    rows = [row + [value(int(row[0].removeprefix("clip"))) for value in columns.values()] for row in rows]
    return stored("csv", write_csv(folder / "clips.csv", [[*header, *columns], *rows]))


def text_of(output):
    return (output / "report.md").read_text("utf-8")


def test_an_own_network_is_compared_under_its_own_name(tmp_path, store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "claimed_net.py").write_text(OWN_NETWORK)
    variants = {"baseline": {"model.name": "ctr_gcn"}, "mine": {"model.name": "claimed_net:Net"}}
    output = reported(tmp_path, store, variants=variants, experiments={"ablation": {"grid": {"variant": [*variants]}}})
    assert [row["Model"] for row in table(output, "table1")] == ["ctr_gcn (baseline)", "claimed_net:Net (mine)"]
    assert [row["DropPath"] for row in table(output, "table6-*")] == ["0.1", ""]
    assert "claimed\\_net:Net (mine) &" in (output / "tables/table1.tex").read_text("utf-8")
    assert not any("SSRE" in file.read_text("utf-8") for file in [output / "report.md", *output.glob("tables/*")])


@pytest.mark.parametrize("other_grid", [{"train.lr": [0.5, 0.1]}, {"train.lr": 0.5}, {"data.stream": "joint"}])
def test_table_1_takes_no_cell_that_was_trained_otherwise(tmp_path, store, other_grid):
    def right(recipe, row):
        is_otherwise = recipe.train.lr != 0.02 or recipe.data.stream != "bone"
        return is_otherwise or row < (24 if recipe.model.name == "te_stgcn" else 12)

    experiments = {"other": {"grid": other_grid}, "ablation": {"grid": {"variant": [*VARIANTS]}}}
    output = reported(tmp_path, store, right=right, variants=VARIANTS, experiments=experiments)
    for name in ("table1", "table6-ablation"):
        assert [row["Δ top-1"] for row in table(output, name)] == ["", "-25.0"]
    assert "ma_stgcn (light), bone stream, against te_stgcn (baseline)" in text_of(output)


def test_models_that_are_only_swept_get_no_table_1(tmp_path, store):
    grid = {"variant": [*VARIANTS], "train.lr": [0.5, 0.1]}
    output = reported(tmp_path, store, variants=VARIANTS, experiments={"rates": {"grid": grid}})
    assert not list(output.glob("tables/table1.*"))
    assert "bone stream, train.lr=0.5, against te_stgcn (baseline), bone stream, train.lr=0.5" in text_of(output)


@pytest.mark.parametrize("grid", [STREAMS, STREAMS | {"variant": [*VARIANTS]}])
def test_the_classes_are_those_of_the_fusion(tmp_path, store, grid):
    experiments = {"streams": {"grid": grid, "fuse": True, "weights": {"joint": 2}}}
    output = reported(
        tmp_path,
        store,
        right=lambda recipe, _: recipe.data.stream == "joint",
        variants=VARIANTS,
        experiments=experiments,
    )
    rows = table(output, "classes-*")
    assert {row["Ours"] for row in rows} == {"100.0"}
    assert {row.get("Baseline") for row in rows} == {"100.0" if "variant" in grid else None}
    assert not list(output.glob("tables/table9-*"))


def test_one_seed_gives_no_verdict(tmp_path, store):
    experiments = {"ablation": {"grid": {"variant": [*VARIANTS]}}}
    output = reported(
        tmp_path, store, right=lambda recipe, _: recipe.model.mja, variants=VARIANTS, experiments=experiments
    )
    row = table(output, "table1")[1]
    assert (row["Δ top-1"], row["Verdict"]) == ("100.0", "inconclusive")
    assert {row["Verdict"] for row in table(output, "table5-*")} == {"inconclusive"}
    assert "two or more seeds" in (output / "tables/table1.tex").read_text("utf-8")


def test_untested_classes_are_named_wherever_the_accuracy_is(tmp_path):
    store = altered_store(tmp_path / "store", lambda clip: {"in_train": {"xsub": clip.label != 0, "xview": True}})
    output = reported(tmp_path, store)
    for text in (text_of(output), harness("report", output).stdout):
        assert "no test clips of 7 of its 8 classes" in text
        assert store.manifest.classes[1] in text
    assert "cover only 1 of 8 classes" in (output / "tables/experiment-main.tex").read_text("utf-8")


def test_the_report_says_how_the_data_was_split(tmp_path, store):
    by_subject = text_of(reported(tmp_path / "xsub", store))
    assert "96 training clips and 48 test clips. It is the benchmark's own split. No subject is on both" in by_subject
    assert "Subjects overlap" in text_of(reported(tmp_path / "xview", store, "data.split=xview"))


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({}, "Subjects may overlap"),
        ({"subject": lambda n: f"p{n % 3}", "split": lambda n: "train" if n < 8 else "test"}, "Subjects overlap"),
    ],
)
def test_people_on_both_sides_of_ones_own_data_are_warned_of(tmp_path, columns, warning):
    output = reported(tmp_path, own_store(tmp_path, made_up_clips(12), **columns), "data.split=default")
    assert f"> **{warning}" in text_of(output)
    assert warning in harness("report", output).stdout


def test_accuracy_is_given_without_copies_of_training_clips(tmp_path):
    clips = made_up_clips(12)
    clips["clip8"] = clips["clip0"]
    store = own_store(tmp_path, clips, split=lambda n: "train" if n < 8 else "test")
    experiments = {"streams": {"grid": STREAMS, "fuse": True}}
    output = reported(tmp_path, store, "data.split=default", right=lambda _, row: row < 2, experiments=experiments)
    for row in table(output, "table3-*"):
        assert (row["Top-1"], row["Without copies"]) == ("50.0", "33.3333")
    assert {row["top1_without_copies"] for row in result_rows(output)} == {"33.3333"}
    assert "33.33" in harness("report", output).stdout
