"""The package as a stranger gets it: installed outside the checkout, and used as the README says."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

from harness.layouts import COCO
from tests.helpers import ROOT, result_rows, write_ntu
from tests.own_files import csv_table, made_up_clips, write_csv

SMALL = ["--serial", "model.width=4", "data.frames=4", "train.epochs=1", "train.ema_warmup=true"]
FEWER_CELLS = ["experiments.ablation=null", "experiments.drop_path=null", "hard_classes=null"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def run(folder, *command, **variables):
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def files(package):
    found = (Path(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)
    return {path.relative_to(package) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ("harness", "configs"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run(folder, "git", "init")
    run(folder, "git", "add", ".")
    run(folder, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "--no-verify", "-m", ".")
    return folder


def install(source, folder):
    """A new environment, which takes only its dependencies from this one. Returns a way to run commands in it."""
    venv.create(folder / "venv")
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    (folder / "work").mkdir()

    def command(program, *arguments):
        return run(folder / "work", folder / "venv/bin" / program, *arguments, HARNESS_KERNELS="0", PYTHONPATH="")

    command("python", "-m", "pip", "install", "--ignore-installed", *OFFLINE, source)
    assert command("python", "-c", "import harness; print(*harness.__path__)").strip() == str(packages / "harness")
    assert files(packages / "harness") == files(ROOT / "harness")
    return command


def make_small(study):
    """Edit the file, since overrides would make another study, whose results `predict` does not take for it."""
    document = yaml.safe_load(study.read_text())
    document["recipe"].setdefault("model", {})["width"] = 4
    document["recipe"]["data"]["frames"] = 4
    document["recipe"]["train"]["epochs"] = 1
    study.write_text(yaml.safe_dump(document))


def test_from_a_git_url_it_runs_the_demo(clone, tmp_path):
    command = install(f"git+{clone.as_uri()}", tmp_path)
    command(
        "python",
        "-m",
        "harness.launch",
        "configs/demo.yaml",
        *SMALL,
        *FEWER_CELLS,
        "datasets.synthetic.source=subjects=6",
    )
    assert len(result_rows(tmp_path / "work/results/demo")) == 9
    assert "Synthetic data" in (tmp_path / "work/results/demo/report.html").read_text(encoding="utf-8")


def test_from_a_wheel_it_runs_the_readmes_commands(clone, tmp_path):
    run(tmp_path, sys.executable, "-m", "pip", "wheel", *OFFLINE, clone)
    [wheel] = tmp_path.glob("*.whl")
    command, work = install(wheel, tmp_path), tmp_path / "work"
    for seed, (take, action) in enumerate((take, action) for take in (1, 2, 3, 4) for action in (12, 30)):
        write_ntu(work / "data/nturgb+d_skeletons", f"S{take:03}C001P{take:03}R001A{action:03}", 4, seed)
    write_csv(work / "poses.csv", csv_table(made_up_clips(12, joints=17), COCO, ("x", "y", "score")))
    shutil.copy(work / "poses.csv", work / "recording.csv")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        match words := shlex.split(line, comments=True):
            case ["make", target]:  # which would download every dependency
                assert "pip install --editable" in run(clone, "make", "--dry-run", target)
            case ["pip", "install", source]:
                assert "Would install harness" in run(
                    clone, sys.executable, "-m", "pip", "install", "--dry-run", "-I", *OFFLINE[1:], source
                )
            case ["python", "-m", "harness.launch", "study.yaml"]:
                make_small(work / "study.yaml")
                command(*words, "--serial")
            case ["python", "-m", "harness.launch", *_]:
                command(*words, *SMALL, *FEWER_CELLS)
            case _:
                command(*words)
    assert len(result_rows(work / "results/full_grid")) == 9
    assert (work / "model.onnx").is_file()
