import csv
from dataclasses import fields

import pytest

from harness.report.markdown import text
from harness.report.results import Result, to_csv
from harness.report.tables import tables


def result(top1, split="fold1", **grid):
    blank = dict.fromkeys(field.name for field in fields(Result))
    known = {"experiment": "e", "dataset": "sbu", "synthetic": False, "split": split, "top1": top1}
    return Result(**blank | known | {"grid": grid | {"data.split": split}})


def test_seeds_and_folds_collapse():
    results = [
        result(top1, split, variant=variant, **{"train.seed": seed})
        for top1, split, variant, seed in [
            (80, "fold1", "a", 0),
            (90, "fold2", "a", 0),
            (100, "fold2", "a", 1),
        ]
    ]
    [table] = tables([*results, result(50, variant="b")])
    assert table.rows == [["a", "folds", "90.00 ± 10.00", "3"], ["b", "folds", "50.00", "1"]]


def test_different_benchmarks_do_not_collapse():
    [table] = tables([result(80, "xsub"), result(90, "xview")])
    assert [row[:2] for row in table.rows] == [["xsub", "80.00"], ["xview", "90.00"]]


@pytest.mark.parametrize(
    ("name", "escaped"),
    [("joint_vel", "joint_vel"), ("a|b\n_c_", r"a\|b \_c\_"), ("<b>[x](y)*", r"\<b\>\[x\](y)\*")],
)
def test_names_stay_text_in_markdown(name, escaped):
    assert text(name) == escaped


def test_names_stay_text_in_spreadsheets():
    [row] = csv.DictReader(to_csv([result(1, split='=SUM(1,"2")')]).splitlines())
    assert row["split"] == '\'=SUM(1,"2")'
