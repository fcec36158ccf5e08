import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from harness.report import latex, markdown
from harness.scores import Scores
from tests.helpers import harness, launch, launch_json, result_rows, table, write_study
from tests.own_files import csv_table, made_up_clips, stored, write_csv
from tests.test_faults import failing

NAMES = ["<img src=x onerror=alert(1)>", "=1+1", "a|b_c*d* $x$ & 100%", r"[x] \input{y} #1", "挥手 é"]
EXPERIMENT = "</h3><script>../x"
SECTIONS = {
    "variants": {"baseline": {"model.name": "te_stgcn"}, "@full": {}},
    "experiments": {EXPERIMENT: {"grid": {"variant": ["baseline", "@full"], "train.seed": [0, 1]}}},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Its data and its study file are gone."""
    folder = tmp_path_factory.mktemp("report")
    store = stored("csv", write_csv(folder / "a.csv", csv_table(made_up_clips(50), label=lambda n: NAMES[n % 5])))
    launch_json(write_study(folder, store, **SECTIONS), "data.split=default")
    moved = shutil.move(folder / "out", tmp_path_factory.mktemp("elsewhere") / "out")
    shutil.rmtree(folder)
    return moved


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def files(output):
    paths = [*output.glob("report.*"), output / "results.csv", *output.glob("tables/[!.]*"), *output.glob("figures/*")]
    return {path: path.read_bytes() for path in paths}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.add(data)


def test_it_is_rebuilt_from_the_output_alone(output):
    before = files(output)
    for path in [*before, *output.glob("trials/*/*.safetensors")]:
        path.unlink()
    assert json.loads(harness("report", output, "--json").stdout)["pending"] == 0
    assert files(output) == before


def test_the_page_is_one_file_in_which_names_stay_text(output):
    page = Page((output / "report.html").read_text("utf-8"))
    assert {*NAMES, f"Learning curves: {EXPERIMENT}"} <= page.texts
    assert not page.tags & {"script", "img"}
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_names_stay_text_in_the_other_files(output):
    page = Page(MarkdownIt("commonmark").enable("table").render((output / "report.md").read_text("utf-8")))
    assert "script" not in page.tags
    assert all((output / link).is_file() for link in page.links)
    assert {row["True"].lstrip("'") for row in table(output, "table9-*")} <= page.texts
    assert {row["Class"] for row in table(output, "classes-*")} == {*NAMES, "'=1+1"} - {"=1+1"}
    assert {row["variant"] for row in result_rows(output)} == {"baseline", "'@full"}
    [figure] = output.glob("figures/confusion-*.svg")
    assert set(NAMES) <= set(ElementTree.parse(figure).getroot().itertext())
    [tex] = output.glob("tables/classes-*.tex")
    assert r"{[}x{]} \textbackslash{}input\{y\} \#1 &" in tex.read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "in_markdown", "in_latex"),
    [
        ("joint_vel", "joint_vel", r"joint\_vel"),
        ("a|b\n_c_", r"a\|b \_c\_", r"a\textbar{}b \_c\_"),
        ("$5 & 9%~^", r"\$5 \& 9%\~^", r"\$5 \& 9\%\textasciitilde{}\textasciicircum{}"),
    ],
)
def test_escapes(name, in_markdown, in_latex):
    assert (markdown.text(name), latex.text(name)) == (in_markdown, in_latex)


def test_a_row_is_the_mean_and_spread_of_its_seeds(output):
    top1 = np.array([Scores.load(output / row["scores"]).top_k(1) for row in result_rows(output)]).reshape(2, 2)
    base, full = table(output, "table1")
    assert (base["Model"], base["Verdict"], full["Runs"]) == ("te_stgcn (baseline)", "reference", "2 seeds")
    found = [float(full[column]) for column in ("Top-1", "Top-1 sd", "Δ top-1")]
    assert found == pytest.approx([top1[1].mean(), top1[1].std(ddof=1), top1[1].mean() - top1[0].mean()], abs=1e-3)
    assert "Paper reports" not in full


def test_an_unfinished_reference_leaves_a_gap(output):
    for row in result_rows(output)[:2]:
        shutil.rmtree(output / "trials" / row["trial"])
    harness("report", output)
    base, full = table(output, "table1")
    assert (base["Model"], base["Runs"], "Δ top-1" in full) == ("te_stgcn (baseline)", "not finished", False)


def test_rows_are_compared_with_the_baseline_that_has_their_other_settings(tmp_path, store):
    variants = {"baseline": {"model.name": "st_gcn"}, "aware": {"model.name": "st_gcn", "model.mja": True}}
    experiments = {
        "two": {"grid": {"variant": list(variants), "data.frames": [4, 6]}},
        "lr": {"grid": {"train.lr": 0.01}},
    }
    launch_json(write_study(tmp_path, store, variants=variants, experiments=experiments), "model.name=st_gcn")
    assert [row["Against"] for row in table(tmp_path / "out", "experiment-two")] == [
        "",
        "",
        "baseline, 4",
        "baseline, 6",
    ]
    assert [row["Model"] for row in table(tmp_path / "out", "experiment-lr")] == ["st_gcn (baseline)", "st_gcn"]
    assert "st_gcn + MJA (aware)" in (tmp_path / "out/report.md").read_text("utf-8")


def test_an_interrupted_launch_can_be_reported(tmp_path, store, monkeypatch):
    failing(monkeypatch, [None, KeyboardInterrupt()])
    study = write_study(tmp_path, store, experiments={"seeds": {"grid": {"train.seed": [0, 1, 2]}}})
    assert launch(study).exit_code == 130
    assert "Incomplete: 2 of 3" in harness("report", study).stdout
    assert table(tmp_path / "out", "experiment-seeds")[0]["Runs"] == "1 of 3 seeds"
    (tmp_path / "out/tables/mine.csv").write_text("kept")
    launch_json(study, "experiments.seeds=null", "experiments.renamed={}")
    assert {path.stem for path in (tmp_path / "out/tables").glob("[em]*.csv")} == {"experiment-renamed", "mine"}
