import pytest

from harness.study.estimate import Pace, estimate, finish_time
from harness.study.plan import make_plan
from harness.study.resources import Allocation, Machine
from harness.study.spec import load_study
from harness.study.state import State
from tests.helpers import CONFIGS, launch_json, write_study


def test_each_training_takes_the_first_free_lane():
    assert finish_time([3, 1, 1, 2], lanes=2) == 4


def test_the_full_grid_is_estimated_without_its_data(tmp_path):
    state = State(make_plan(load_study(CONFIGS / "full_grid.yaml", [f"output={tmp_path}"])), {})
    machine, measured = Machine(cores=32, gpus=4, memory=2**37), []

    def measure(recipe, work, request):
        measured.append(recipe)
        return Pace(train=0.001, evaluate=0)

    found = estimate(Allocation(state, [machine], serial=False), measure)
    baseline, reported = (90 * (clips // 32 * 32) / 3.6e6 for clips in (40_091 - 4_009, 40_091))
    assert found.hours == pytest.approx(baseline + 3 * reported)  # 3 baselines, then 11 trainings, on 4 GPUs
    assert len(measured) == 6  # not 14: seeds, decays and DropPath cost the same


def test_an_estimate_writes_nothing(tmp_path):
    plan = launch_json(write_study(tmp_path), "--estimate")
    assert plan["hours"] == plan["plan"][0]["hours"] > 0
    assert not (tmp_path / "out").exists()
