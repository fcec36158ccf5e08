import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from harness.cli.app import app
from tests.helpers import CONFIGS, harness, write_ntu


def test_prepare_then_inspect(tmp_path):
    write_ntu(tmp_path / "raw", "S001C001P001R001A001")
    (tmp_path / "raw" / "S001C001P001R001A002.skeleton").write_text("[bold]")
    refused = harness("prepare", "ntu60", tmp_path / "raw", tmp_path / "store")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "A002.skeleton, line 1: expected the number of frames; found '[bold]'" in refused.stderr
    assert harness("prepare", "ntu60", tmp_path / "raw", tmp_path / "store", "--skip-bad").exit_code == 0
    facts = json.loads(harness("inspect", tmp_path / "store", "--json").stdout)
    assert [facts[key] for key in ("clips", "classes", "joints", "frames")] == [1, 60, 25, 3]
    assert facts["splits"]["xsub"] == {"train": 1, "test": 0}
    assert [entry["id"] for entry in facts["skipped"]] == ["S001C001P001R001A002"]
    assert "Skipped: 1" in harness("inspect", tmp_path / "store").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare", "ntu", "a", "b"], "Did you mean 'ntu60'"),
        (["prepare", "synthetic", "subject=3", "b"], "Did you mean 'subjects'"),
        (["inspect", "nowhere"], "is not a store"),
    ],
)
def test_mistakes(arguments, message):
    result = harness(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (["harness", "--help"], {"numpy", "pydantic", "torch", "ray"}),
        (["harness.launch", "--help"], {"numpy", "pydantic", "torch", "ray"}),
        (["harness.launch", CONFIGS / "full_grid.yaml", "--dry-run"], {"torch", "ray", "numba"}),
    ],
)
def test_quick_commands_leave_heavy_libraries_unloaded(command, unwanted, tmp_path):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", *command], capture_output=True, cwd=tmp_path)
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & unwanted


def test_version():
    assert harness("--version").stdout.strip() == version("harness")


def test_a_locale_without_unicode_fails_no_command(store):
    result = CliRunner(charset="ascii").invoke(app, ["inspect", str(store.folder)], catch_exceptions=False)
    assert result.exit_code == 0
    assert "144 clips" in result.stdout
