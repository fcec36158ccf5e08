"""What can go wrong on one machine, serially. tests/tune has the signals, and tests/cluster the lost nodes."""

import errno
import json
import os
import subprocess
import sys

import pytest
import torch

from harness import failures
from harness.artifacts import Inventory
from harness.errors import BadRecipe
from harness.training import loop
from harness.training.learner import Learner
from tests.helpers import (
    CONFIGS,
    altered_store,
    launch,
    launch_json,
    result_rows,
    run,
    status,
    trial,
    weights,
    write_study,
)


def failing(monkeypatch, errors):
    """Each epoch of a launch raises the next of `errors`, unless that is None. Returns the epochs that began."""
    errors, epoch, began = iter(errors), loop.Run.epoch, []

    def unreliable(self, number):
        began.append(number)
        if error := next(errors, None):
            raise error
        return epoch(self, number)

    monkeypatch.setattr(loop.Run, "epoch", unreliable)
    monkeypatch.setattr(failures, "PAUSES", (0, 0))
    return began


def test_sigkill_before_any_file_operation_loses_nothing(tmp_path):
    command = [sys.executable, "-m", "tests.crash_points", tmp_path]
    alone = os.environ | {
        "OMP_NUM_THREADS": "1",
        "NUMBA_THREADING_LAYER": "workqueue",
    }  # OpenMP does not survive a fork
    done = subprocess.run(command, cwd=CONFIGS.parent, env=alone, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for file in ("clips.parquet", "points.f32", "epoch0002", "tfevents", "model.safetensors", "trial.json", "report"):
        assert any(file in operation for operation in json.loads(done.stdout)), file


def test_a_full_disk_is_named_and_the_last_checkpoints_survive_it(tmp_path, store, require):
    """On a real filesystem that holds two checkpoints and not a third, and then grows."""
    private = ["unshare", "--mount", "--map-root-user"]
    require(subprocess.run([*private, "true"]).returncode == 0, "needs Linux mount namespaces")
    arguments = ["train.epochs=3", "resources.cpu=1"]
    study = write_study(tmp_path, store)
    launch_json(study, *arguments, f"output={tmp_path / 'undisturbed'}")
    command = " ".join([sys.executable, "-m harness.launch --serial", str(study), *arguments])
    script = (
        f"mkdir out; mount -t tmpfs -o size=1300k none out; ! {command} 2> full; ls -A out/unfinished/* > left; "
        f"mount -o remount,size=20m out; {command}; cp -r out grown"
    )
    subprocess.run([*private, "sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True, timeout=300)
    assert "is full" in (tmp_path / "full").read_text()
    assert "Traceback" not in (tmp_path / "full").read_text()
    left = [name.partition("-")[0] for name in (tmp_path / "left").read_text().split()]
    assert left == ["epoch0001", "epoch0002", "probe"]
    assert weights(tmp_path / "grown") == weights(tmp_path / "undisturbed")


def test_a_shared_filesystem_that_comes_back_is_waited_for(tmp_path, store, monkeypatch):
    stale = OSError(errno.ESTALE, "Stale file handle")
    began = failing(monkeypatch, [stale, stale, None, stale, stale])
    assert launch_json(write_study(tmp_path, store), "train.epochs=2")["trained"] == 1
    assert began == [1, 1, 1, 2, 2, 2]  # a finished epoch renews the tries
    assert status(tmp_path / "out")["trials"][0]["restarts"] == 4


def test_one_that_stays_away_ends_in_its_error(tmp_path, store, monkeypatch):
    began = failing(monkeypatch, [OSError(errno.EIO, "Input/output error")] * 9)
    result = launch(write_study(tmp_path, store))
    assert (result.exit_code, began) == (1, [1, 1, 1])
    assert "Input/output error" in result.stderr


def test_a_mistake_is_not_tried_again_and_leaves_its_traceback_in_a_file(tmp_path, store, monkeypatch):
    began = failing(monkeypatch, [ZeroDivisionError("oops")])
    result = launch(write_study(tmp_path, store))
    assert (result.exit_code, began) == (1, [1])
    [details] = tmp_path.glob("out/unfinished/*/error.txt")
    assert f"ZeroDivisionError: oops (details in {details})" in result.stderr
    assert "Traceback" in details.read_text()
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: torch.empty(2**50),
        lambda: bytearray(2**50),
        lambda: _raise(torch.OutOfMemoryError("CUDA out of memory")),
    ],
    ids=["torch", "python", "cuda"],
)
def test_out_of_memory_names_the_settings_to_change(tmp_path, store, monkeypatch, exhaust):
    monkeypatch.setattr(Learner, "step", lambda *_: exhaust())
    result = launch(write_study(tmp_path, store))
    assert result.exit_code == 1
    assert "retrying" not in result.stderr
    for phrase in ("ran out of memory", "train.batch_size", "train.accumulate", "data.frames", "resources.gpu"):
        assert phrase in result.stderr


def _raise(error):
    raise error


def overflowing(monkeypatch, steps):
    """The gradients of the first `steps` steps are infinite, while the loss is not."""
    add, left = Learner._backward, iter(range(steps))

    def add_and_overflow(self, batch, clips):
        totals = add(self, batch, clips)
        if next(left, None) is not None:
            self.network.head.bias.grad.fill_(torch.inf)
        return totals

    monkeypatch.setattr(Learner, "_backward", add_and_overflow)


@pytest.mark.parametrize(("epochs", "fails_in"), [(1000, 6), (1, 1)])
def test_endless_skipped_fp16_steps_fail_the_trial(store, tmp_path, monkeypatch, epochs, fails_in):
    overflowing(monkeypatch, steps=10**6)
    with pytest.raises(BadRecipe, match=rf"fp16 gradients overflow.*epoch {fails_in},.*train\.precision"):
        run(trial(store, {"train.precision": "fp16", "train.epochs": epochs, "train.batch_size": 24}), tmp_path)


def test_a_few_skipped_fp16_steps_are_normal(store, tmp_path, monkeypatch):
    overflowing(monkeypatch, steps=3)
    changes = {"train.precision": "fp16", "train.epochs": 6, "train.batch_size": 24}
    record = run(trial(store, changes), tmp_path).record()
    assert record.environment["precision"] == "float16"
    assert record.history[-1].loss < record.history[0].loss


def test_changed_data_is_trained_anew_beside_the_old_results(tmp_path, store):
    launch_json(write_study(tmp_path, store))
    [before] = result_rows(tmp_path / "out")
    other = altered_store(tmp_path / "other", lambda clip: {"points": clip.points + 1e-3})
    assert launch_json(write_study(tmp_path, other))["trained"] == 1
    [after] = result_rows(tmp_path / "out")
    assert set(Inventory(tmp_path / "out").records) == {before["trial"], after["trial"]}
    assert before["trial"] != after["trial"]


def test_changed_code_asks_before_it_drops_or_continues_a_checkpoint(tmp_path, store, monkeypatch):
    study, began = write_study(tmp_path, store), failing(monkeypatch, [None, KeyboardInterrupt()])
    assert launch(study, "train.epochs=2").exit_code == 130
    [file] = tmp_path.glob("out/unfinished/*/*.pt")
    epoch, _, checksum = file.name.split("-")
    file.rename(file.with_name(f"{epoch}-older-{checksum}"))
    assert "--keep-old" in launch(study, "train.epochs=2").stderr
    launch_json(study, "train.epochs=2", "--keep-old")
    launch_json(study, "train.epochs=2")  # the answer also covers the finished trial
    assert began == [1, 2, 2]
    assert "earlier version of the training code" in (tmp_path / "out/report.md").read_text("utf-8")
