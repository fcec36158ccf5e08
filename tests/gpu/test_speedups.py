"""The check that proves speed-ups before they are used. Without a GPU it runs on the CPU, with faults put in."""

import time

import pytest
import torch

from harness.gpu import verdicts
from harness.gpu.verdicts import Measurement, Verdict, read_verdict, verdict_file, write_verdict
from harness.training import speedups
from harness.training.sharing import trials_per_gpu
from harness.training.speedups import check, describe, find_verdict
from tests.helpers import decoded, recipe, trial

CPU = torch.device("cpu")
GIB = 2**30
KERNELS = ("kernels", "fused_optimizer")
FUSED = ("fused_optimizer",)

# A network that goes wrong only while the GPU's kernels are switched on.
FAULTY = """
import os, time
from torch import nn
from harness.ops import backends

class Net(nn.Module):
    def __init__(self, settings, task):
        super().__init__()
        self.fault = settings.options["fault"]
        self.head = nn.Linear(task.bodies * task.channels * len(task.layout.joints), len(task.classes))

    def forward(self, clips):
        logits = self.head(clips.mean(dim=3).flatten(1))
        if not backends.switches.triton_on_gpu:
            return logits
        if self.fault == "crash":
            os.kill(os.getpid(), 11)
        if self.fault == "hang":
            time.sleep(3600)
        return 1.3 * logits - 0.3 * logits.detach()  # the right values, and wrong gradients
"""


@pytest.fixture
def faulty(store, tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda fault: trial(store, {"model.name": "faulty:Net", "model.options": {"fault": fault}})


def test_a_candidate_that_disagrees_is_not_used(faulty):
    verdict = Verdict(measured_at=0, measurements=check(faulty("disagree"), CPU, [(), KERNELS]))
    assert [bool(measurement.problem) for measurement in verdict.measurements] == [False, True]
    assert verdict.best.speedups == ()
    assert "kernels + fused_optimizer gave gradients that are" in describe(verdict, faulty("disagree"), CPU)


def test_after_a_crash_the_next_candidate_is_measured(faulty):
    crashed, sound = check(faulty("crash"), CPU, [KERNELS, FUSED])
    assert (crashed.problem, sound.problem) == ("crashed with signal 11", "")
    assert sound.seconds > 0


def test_a_candidate_that_hangs_is_given_up(faulty):
    [hung] = check(faulty("hang"), CPU, [KERNELS], seconds=8)
    assert hung.problem == "did not finish within 8 s"
    assert Verdict(measured_at=0, measurements=[hung]).best.speedups == ()


def test_only_a_long_study_is_checked_and_only_once(store, monkeypatch, tmp_path):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    found = [Measurement(speedups=(), seconds=3), Measurement(speedups=FUSED, seconds=2)]
    calls = []
    monkeypatch.setattr(speedups, "check", lambda *arguments: calls.append(arguments) or found)
    assert find_verdict(trial(store), CPU, trainings=1) is None
    assert find_verdict(trial(store), CPU, trainings=5000).best.speedups == FUSED
    alike = trial(store, {"train.seed": 1, "train.lr": 0.05, "data.stream": "joint"})
    assert find_verdict(alike, CPU, trainings=1).best.speedups == FUSED
    assert len(calls) == 1


@pytest.mark.parametrize("change", [{"model.width": 8}, {"data.frames": 7}, {"train.precision": "fp16"}], ids=str)
def test_other_kernels_need_another_verdict(store, change):
    task = decoded(store).task()
    assert verdict_file(recipe(), task, CPU) != verdict_file(recipe(change), task, CPU)


@pytest.mark.parametrize(("problem", "is_kept"), [("", True), ("crashed", False)])
def test_a_failure_is_checked_again_after_a_day(tmp_path, problem, is_kept):
    long_ago = time.time() - verdicts.RETRY_SECONDS - 1
    verdict = Verdict(measured_at=long_ago, measurements=[Measurement(speedups=(), problem=problem)])
    write_verdict(tmp_path / "verdict.json", verdict)
    assert (read_verdict(tmp_path / "verdict.json") is not None) == is_kept


@pytest.mark.parametrize(
    ("busy", "steps", "free", "expected"),
    [(0.0098, 1000, 80, 1), (0.003, 1000, 80, 3), (0.0098, 10, 80, 2), (0.003, 1000, 8, 2), (0, 10, 80, 1)],
    ids=["busy", "launching", "writing checkpoints", "little memory", "not measured"],
)
def test_trials_share_a_gpu_that_one_leaves_idle(busy, steps, free, expected):
    measured = Measurement(speedups=(), seconds=0.01, busy_seconds=busy, checkpoint_seconds=0.1, peak_bytes=2 * GIB)
    assert trials_per_gpu(measured, steps, free * GIB) == expected
