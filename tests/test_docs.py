"""The manual stays true to the code and to the published results."""

import re

import numpy as np
import pytest

from harness import catalogue, models, readers
from harness.config import Recipe
from harness.study.spec import Study
from tests.helpers import CONFIGS, ROOT, TINY, clips_of, launch_json, result_rows, write_study

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def anchors(page):
    titles = re.findall(r"^#+ (.+)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for path in re.findall(r"[` ]((?:configs|tests|harness)/[a-z_/]+\.(?:yaml|py))", text(page)):
        assert (ROOT / path).exists() or f"# {path}\n" in text(page), path


def test_every_page_setting_and_study_is_listed():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text("README.md")] == []
    assert [key for key in Recipe.model_validate(TINY).flat() if f"`{key}`" not in "".join(map(text, PAGES))] == []
    keys = [*Study.model_fields, *(f"configs/{path.name}" for path in CONFIGS.glob("*.yaml"))]
    assert [key for key in keys if f"| `{key}`" not in text("docs/studies.md")] == []


def mean_top1(study, stream, split=""):
    rows = [row for row in result_rows(ROOT / "results" / study) if row["experiment"] == "main"]
    return np.mean([float(row["top1"]) for row in rows if row["stream"] == stream and split in row["split"]])


def test_tables_of_accuracy_are_those_of_the_results():
    rows = re.findall(r"\| ([\d.]+) \| ([\d.]+) \| \[`(\w+)`\]", text("README.md"))
    assert len(rows) >= 2
    for bone, fused, study in rows:
        assert [bone, fused] == [f"{mean_top1(study, stream):.1f}" for stream in ("bone", "fused")]
    for stream in ("joint", "joint_vel", "bone", "bone_vel", "fused"):
        figures = (f"{mean_top1('sbu', stream, fold):.1f}" for fold in ("1", "2", "3", "4", "5", ""))
        assert f"| {stream} | {' | '.join(figures)} |" in text("docs/findings.md")
        assert f"| {stream} | {mean_top1('ucla', stream):.1f} |" in text("docs/findings.md")


def test_the_examples_of_a_new_model_and_format_train_together(store, tmp_path, monkeypatch):
    defined = {}
    for example in re.findall(r"```python\n(.*?)```", text("docs/extending.md"), re.DOTALL):
        exec(example, defined)
    monkeypatch.setitem(models.NETWORKS, "free_gcn", defined["FreeGcn"])
    monkeypatch.setitem(catalogue.KINDS, "free_gcn", catalogue.Kind(catalogue._GRAPH, {}))
    monkeypatch.setitem(readers.READERS, "plain", defined["Plain"])
    defined["Plain"].__module__ = readers.own.__name__  # whose code preparation takes a fingerprint of
    for (id, points), action in zip(clips_of(store).items(), store.column("action"), strict=True):
        (tmp_path / "raw" / action).mkdir(parents=True, exist_ok=True)
        np.savetxt(tmp_path / "raw" / action / f"{id}.txt", points[0].reshape(-1, 45))
    dataset = {"format": "plain", "source": str(tmp_path / "raw"), "layout": "sbu"}
    study = write_study(tmp_path, datasets={"toy": dataset})
    [result] = launch_json(study, "model.name=free_gcn", "model.mcr=true", "data.split=default")["results"]
    assert (result["model"], result["clips"] + result["train_clips"]) == ("free_gcn", 144)
