"""A report never replaces a file that is the user's."""

import json

import pytest

from harness.errors import HarnessError
from harness.report import rebuild_report
from harness.report.ownership import RECORD, Written, require_own_files
from harness.study.spec import load_study
from tests.helpers import ROOT, launch, launch_json, write_study

NAMES = ["results.csv", "report.md", "report.html", "hard_classes.json", "study.json", "status.json"]
NAMES += ["tables/table1.tex", "tables/data.csv", "figures/confusion-toy-xsub.svg"]
PUBLISHED = [ROOT / "results" / name for name in ("sbu", "sbu_search", "ucla_grid")]


@pytest.mark.parametrize("name", NAMES)
def test_a_launch_is_refused_before_it_trains(tmp_path, store, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("clip,label\n")
    result = launch(write_study(tmp_path, store))
    assert result.exit_code == 1
    assert str(mine) in result.stderr
    assert [path for path in tmp_path.glob("out/**/*") if path.is_file()] == [mine]
    assert mine.read_text() == "clip,label\n"


@pytest.mark.parametrize("name", ["results.csv", "report.md", "tables/data.tex"])
def test_a_file_that_was_edited_is_the_users(study, tmp_path, name):
    edited = tmp_path / "out" / name
    text = edited.read_text("utf-8") + "My own remark\n"
    edited.write_text(text, "utf-8")
    with pytest.raises(HarnessError, match=name):
        rebuild_report(study, [])
    assert edited.read_text("utf-8") == text
    edited.rename(tmp_path / "moved")
    rebuild_report(study, [])
    assert edited.is_file()


def test_an_edited_table_outlives_its_experiment(study, tmp_path):
    output = tmp_path / "out"
    (output / "tables/table3-streams.tex").write_text("mine")
    Written(output).replace_report({})
    assert [path.name for path in output.glob("tables/table*")] == ["table3-streams.tex"]


def test_an_output_without_digests_is_launched_again(study, tmp_path):
    output = tmp_path / "out"
    parts = [*output.glob("tables/[!.]*"), *output.glob("figures/*")]
    (output / RECORD).write_text(json.dumps([path.relative_to(output).as_posix() for path in parts]))
    assert [launch_json(study)["trained"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("output", PUBLISHED)
def test_the_published_reports_may_be_written_over(tmp_path, store, output):
    assert (output / "report.md").is_file()
    require_own_files(load_study(write_study(tmp_path, store), [f"output={output}"]))


def test_a_kill_in_the_middle_of_a_report_leaves_only_known_files(tmp_path):
    Written(tmp_path).replace_report({"report.md": "first"})
    Written(tmp_path).replace_report({"report.md": "second"})
    (tmp_path / "report.md").write_text("first")
    Written(tmp_path).replace_report({"report.md": "third"})
    assert (tmp_path / "report.md").read_text() == "third"
