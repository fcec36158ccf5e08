import copy

import numpy as np
import pytest
import torch

from harness.config import Train
from harness.data.batches import Batches
from harness.task import Task
from harness.training.ema import Averages
from harness.training.learner import Learner, learning_rate
from tests.helpers import decoded, recipe


def test_warm_up_then_cosine():
    rates = [learning_rate(Train(), step, steps_per_epoch=10) for step in range(900)]
    assert rates[:50] == pytest.approx(np.linspace(0.002, 0.1, 50))
    assert rates[50:] == pytest.approx(1e-4 + (0.1 - 1e-4) * (1 + np.cos(np.linspace(0, np.pi, 850))) / 2)


@pytest.mark.parametrize("warmup", [False, True])
def test_ema_is_equation_9(warmup):
    network = torch.nn.BatchNorm1d(2)
    averages = Averages(network, [0.0, 0.6], Train(ema_warmup=warmup))
    expected = copy.deepcopy(network.state_dict())
    for step in range(20):
        network(torch.randn(5, 2))
        network.weight.data += 1
        averages.set_step(step)
        averages.update()
        for key, now in network.state_dict().items():
            alpha = min(0.6, (1 + step) / (10 + step)) if warmup or key.startswith("running") else 0.6
            expected[key] = alpha * expected[key] + (1 - alpha) * now
    for key in ("weight", "running_mean", "running_var"):
        torch.testing.assert_close(averages.networks[0.6].state_dict()[key], expected[key])
    assert averages.networks[0] is network


def test_an_average_keeps_no_trace_of_the_variance_that_a_norm_starts_with():
    network = torch.nn.BatchNorm1d(2)
    averages = Averages(network, [0.99], Train(ema_warmup=False))
    for step in range(460):  # the fewest that a plan accepts
        network(0.03 * torch.tensor([[1.0, 1], [0, 0], [-1, -1]]))
        averages.set_step(step)
        averages.update()
    torch.testing.assert_close(averages.networks[0.99].running_var, torch.full((2,), 0.03**2), rtol=0.01, atol=0)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_accumulated_steps_are_nesterov_steps_on_the_whole_group(store, smoothing):
    settings = recipe({"model.drop_path": 0, "train.precision": "fp32", "train.label_smoothing": smoothing})
    cpu, task = (
        torch.device("cpu"),
        Task(layout=store.manifest.layout, classes=store.manifest.classes, bodies=2),
    )
    learner, batches = Learner(settings, task, [0.0], cpu), Batches(decoded(store), settings, cpu)
    plain = copy.deepcopy(learner.network.eval())  # in eval mode, batch size cannot reach the norms
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.01, momentum=0.9, weight_decay=4e-4, nesterov=True)
    whole = batches.load(np.arange(24))
    for step in range(2):
        learner.step([batches.load(np.arange(16)), batches.load(np.arange(16, 24))], step, lr=0.01)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain(whole.clips), whole.labels, label_smoothing=smoothing).backward()
        optimizer.step()
    torch.testing.assert_close(learner.network.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)
