"""The probes of a training and of a saved model see real changes to the code, and nothing else."""

import json
import math

import pytest
import torch
from torch.nn import functional as F

from harness import config
from harness.errors import HarnessError
from harness.features import probe as saved_probe
from harness.features import steps
from harness.fingerprints import Probe
from harness.models import NETWORKS, backbone, build, motion, pose_c3d
from harness.training import probe
from harness.training.probe import probe_training
from tests.helpers import SMALL_IMAGES, recipe


@pytest.fixture(scope="module")
def task(store):
    return store.task()


@pytest.fixture(scope="module")
def recorded(task):
    return probe_training(recipe(), task)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_model_repeats_its_probe_and_leaves_the_seed_alone(name, task):
    settings = recipe(SMALL_IMAGES | {"model.name": name})
    first = Probe.model_validate_json(probe_training(settings, task).model_dump_json())
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert first.differences(probe_training(settings, task)) == []
    assert torch.equal(torch.get_rng_state(), state)


def scaled(function, factor):
    return lambda *arguments: function(*arguments) * factor


@pytest.mark.parametrize(
    ("owner", "name", "changed", "first_difference"),
    [
        (steps, "to_stream", scaled(steps.to_stream, 1.001), "preprocessing"),
        (steps, "rotate", lambda x, axis, angle: x, "augmentation"),
        (probe, "learning_rate", scaled(probe.learning_rate, 1.001), "schedule"),
        (backbone, "HEAD_SPREAD", 0.02, "initial weights"),
        (motion, "motion_energy", scaled(motion.motion_energy, 2), "network"),  # behind gates that start shut
        (probe, "batch_loss", lambda logits, labels, _: F.cross_entropy(logits, labels, label_smoothing=0.01), "loss"),
        (
            probe,
            "make_optimizer",
            lambda network, train: torch.optim.SGD(network.parameters(), train.lr),
            "optimiser step",
        ),
        (config, "warmed_up", lambda decay, step: decay, "average"),
    ],
)
def test_a_change_is_found_in_its_step(recorded, task, monkeypatch, owner, name, changed, first_difference):
    monkeypatch.setattr(owner, name, changed)
    assert recorded.differences(probe_training(recipe(), task))[0] == first_difference


def test_a_constant_that_only_whole_clips_meet_is_found(task, monkeypatch):
    settings = recipe({"model.name": "pose_c3d", "model.image_size": 8, "data.frames": 20})
    before = probe_training(settings, task)
    monkeypatch.setattr(pose_c3d, "HEATMAP_FRAMES", 16)
    assert before.differences(probe_training(settings, task)) == ["evaluation"]


def test_rounding_is_no_change(recorded, task, monkeypatch):
    monkeypatch.setattr(steps, "to_stream", scaled(steps.to_stream, 1 + 2e-7))
    monkeypatch.setattr(motion, "motion_energy", scaled(motion.motion_energy, 1 + 1e-12))
    assert recorded.differences(probe_training(recipe(), task)) == []


def test_figures_that_are_not_finite_survive_a_file():
    odd = Probe(tolerance=1e-5, steps={"loss": [math.nan, math.inf, 1.0]})
    text = saved_probe.SavedOutputs(code="", own_code=None, probe=odd).model_dump_json()
    assert odd.differences(saved_probe.SavedOutputs.model_validate(json.loads(text)).probe) == []


def test_a_saved_model_is_probed_only_under_other_code_and_refused_only_if_it_differs(task, monkeypatch):
    settings = recipe({"model.name": "p_lstm"})
    model = (build(settings, task), settings, task)
    outputs = saved_probe.record_outputs(*model)
    with monkeypatch.context() as patch:
        patch.delattr(saved_probe, "_probe_outputs")
        saved_probe.require_same_outputs(outputs, *model, "model")

    monkeypatch.setattr(saved_probe, "code_fingerprint", lambda: "newer")
    saved_probe.require_same_outputs(outputs, *model, "model")
    monkeypatch.setattr(steps, "to_stream", scaled(steps.to_stream, -1))
    with pytest.raises(HarnessError, match="harness's code has changed"):
        saved_probe.require_same_outputs(outputs, *model, "model")
