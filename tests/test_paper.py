"""configs/paper.yaml from raw files in each real format."""

import contextlib
import json

import numpy as np
import pytest

from harness.readers.sbu import TEST_SETS
from harness.report.ownership import PARTS
from tests.helpers import CONFIGS, SMALL_IMAGES, launch, launch_json, person, result_rows, table, write_ntu

SMALL = ["model.width=4", "data.frames=4", "train.epochs=1", "train.ema_warmup=true", "train.precision=fp32"]
SMALL += [f"{key}={value}" for key, value in SMALL_IMAGES.items()]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_sbu(data):
    for number, (pair, action) in enumerate((min(fold), action) for fold in TEST_SETS.values() for action in (1, 2)):
        rows = np.random.default_rng(number).random((4, 90)).round(3).tolist()
        text = "".join(f"{frame},{','.join(map(str, row))}\n" for frame, row in enumerate(rows))
        write(data / f"sbu/{pair}/{action:02}/001/skeleton_pos.txt", text)


def write_pku(data):
    for seed, video in enumerate(["0002-L", "0003-M"]):
        rows = np.pad(person(9, seed).reshape(9, 75), [(0, 0), (0, 75)]).tolist()
        write(data / f"pku-mmd/skeletons/{video}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))
        write(data / f"pku-mmd/labels/{video}.txt", "1,0,4,1\n2,4,8,1\n")
    for name in ("cross-subject", "cross-view"):
        write(data / f"pku-mmd/{name}.txt", "Training videos:\n0002-L,\nValidataion videos:\n0003-M,\n")


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    for name, actions in {"nturgb+d_skeletons": (12, 30, 44), "nturgb+d120_skeletons": (12, 30, 120)}.items():
        for seed, (take, action) in enumerate((take, action) for take in (1, 2, 3) for action in actions):
            write_ntu(folder / "data" / name, f"S{take:03}C{take:03}P{take:03}R001A{action:03}", 4, seed)
    write_sbu(folder / "data"), write_pku(folder / "data")
    with contextlib.chdir(folder):
        assert launch_json(CONFIGS / "paper.yaml", *SMALL)["trained"] == 58
    return folder / "results/paper"


def column(rows, key, name="Paper reports"):
    return {row[key]: float(row[name]) for row in rows if row[name]}


def test_every_table_is_there_with_the_papers_figures_beside_ours(output):
    models = [row for row in table(output, "table1") if row["Benchmark"] == "ntu60 xsub"]
    assert sum(bool(row["Top-1"]) for row in models) == 8
    quoted = {"st_gcn": 81.5, "te_stgcn (baseline)": 92.3, "ma_stgcn": 94.2, "Hyper-GCN": 93.7}
    assert quoted.items() < column(models, "Model").items()
    datasets = [row for row in table(output, "table2") if row["Model"].startswith("ma_stgcn")]
    assert column(datasets, "Benchmark") == {"sbu, 5 folds": 94.9, "pku xsub": 89.3}
    streams = table(output, "table3-streams")[:6]
    assert [row["Stream"] for row in streams[4:]] == ["joint + bone", "4 streams fused"]
    assert list(column(streams, "Stream").values()) == [92.5, 90.3, 94.2, 91.4]
    assert [float(row["Paper reports"]) for row in table(output, "table4")] == [
        92.3,
        94.2,
        96.3,
        96,
        88.3,
        91.3,
        89.9,
        92.7,
    ]
    assert sorted(column(table(output, "table5-ntu60-xsub"), "Class").values()) == [57.7, 74.6, 85.1]
    ablation = table(output, "table6-ablation")
    assert list(column(ablation, "Variant", "Paper reports, hard").values()) == [66.5, 68.7, 68.1, 69.8, 70.9, 72.1]
    assert [(row["MJA"], row["DropPath"], row["EMA"]) for row in ablation[6:]] == [
        ("", "0.1", "0.999"),
        ("mean", "0.1", "0.999"),
    ]
    assert column(table(output, "table7-drop_path"), "p_max")["0.3"] == 93.1
    assert column(table(output, "table8-ema"), "α")["0.9999"] == 94.1
    assert sorted(column(table(output, "table9-ntu60-xsub"), "Predicted").values()) == [14.9, 23.2]


def test_every_figure_is_there(output):
    kinds = {path.stem.partition("-")[0] for path in output.glob("figures/*.svg")}
    assert kinds == {"learning", "confusion", "change", "curve", "gates", "motion"}


def test_a_launch_knows_the_name_of_every_table_and_figure_before_it_trains(output):
    files = [*output.glob("tables/[!.]*"), *output.glob("figures/*")]
    assert [file for file in files if not PARTS.fullmatch(file.relative_to(output).as_posix())] == []


def test_only_ntu_weights_its_hard_classes(output):
    for row in (row for row in result_rows(output) if row["stream"] != "fused"):
        hard = json.loads((output / "trials" / row["trial"] / "trial.json").read_text())["trial"]["hard_classes"]
        assert len(hard) == 10 * row["dataset"].startswith("ntu")


def test_held_out_figures_are_not_put_beside_the_papers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sbu(tmp_path / "data")
    for side in ("test", "validation"):
        launch_json(CONFIGS / "sbu_fold1.yaml", *SMALL, "data.stream=bone", f"evaluate_on={side}", f"output={side}")
        assert ("Paper reports" in (tmp_path / side / "report.md").read_text(encoding="utf-8")) == (side == "test")


def test_the_part_that_there_is_data_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pku(tmp_path / "data")
    assert "add: 'only=[pku]'" in launch(CONFIGS / "paper.yaml").stderr
    assert launch_json(CONFIGS / "paper.yaml", "only=pku", *SMALL)["trained"] == 4
