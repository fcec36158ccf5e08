"""What can be shown of the GPU path without a GPU, and with one, each speed-up against the CPU."""

import functools

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

from benchmarks.parity import TOLERANCE, disagreement
from harness.data.batches import Batch, Batches, draw_epoch
from harness.task import Task
from harness.training import learner as learner_module
from harness.training.graphs import Graphs
from harness.training.learner import Learner
from harness.training.speedups import CANDIDATES
from tests.helpers import decoded, recipe

CPU = torch.device("cpu")


def learner_and_batches(store, device, speedups):
    settings, task = recipe({"train.precision": "fp32"}), Task(**store.manifest.model_dump(), bodies=2)
    return Learner(settings, task, [0.9], device, speedups), Batches(decoded(store), settings, device, resident=True)


def test_a_step_never_reads_a_value_back(store, monkeypatch):
    """The meta device has shapes and no values, so anything that would make a GPU wait raises."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, *more, **options: autocast("cpu", enabled=False))
    learner, batches = learner_and_batches(store, torch.device("meta"), ())
    [group] = batches.groups(np.arange(48), None, epoch=1)
    assert learner.step(group, step=0, lr=0.1).is_meta


class Unrecorded(Graphs):
    """Runs every call as a graph's warm-up does."""

    def __init__(self):
        self.most_bodies = {}
        self.fresh_starts = 0

    def run(self, name, function, *inputs):
        return function(*inputs)

    def _start_over(self):
        self.fresh_starts += 1


def test_graphs_are_recorded_afresh_only_for_the_fullest_batch_so_far():
    graphs = Unrecorded()
    fresh_starts = []
    for bodies in (5, 4, 5, 7, 6, 7, 8):
        batch = Batch(torch.zeros(4), torch.arange(bodies), torch.zeros(4))
        graphs.run_on_batch("backward", lambda batch: batch.clips, batch)
        fresh_starts.append(graphs.fresh_starts)
    assert fresh_starts == [0, 0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_the_step_that_graphs_record_is_the_plain_step(store, optimizer, monkeypatch):
    monkeypatch.setattr(learner_module, "Graphs", Unrecorded)
    settings = recipe({"train.precision": "fp32", "train.optimizer": optimizer, "train.clip_gradients": 0.5})
    batches = Batches(decoded(store), settings, CPU)
    group = [batches.load(np.arange(start, start + 4)) for start in (0, 18)]
    states = []
    for speedups in ([], ["cuda_graphs"]):
        learner = Learner(settings, batches.task, [0.9], CPU, speedups)
        for step in range(2):
            learner.step(group, step, lr=2**-10 * (1 + step))
        states.append(learner.averages.networks[0.9].state_dict())
    torch.testing.assert_close(*states)


def test_batches_that_are_made_together_are_those_made_alone(store):
    batches = Batches(decoded(store), recipe({"train.batch_size": 4}), CPU)
    rows, draws = draw_epoch(batches.train, np.arange(10, 24), None, epoch=1)
    together = batches._load(rows, draws, size=4)
    alone = [batches.load(rows[start : start + 4], draws[start : start + 4]) for start in (0, 4, 8, 12)]
    torch.testing.assert_close(together, alone)


def test_one_compiled_graph_serves_any_number_of_bodies(store, monkeypatch):
    counter = CompileCounter()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=counter, fullgraph=True))
    compiled, batches = learner_and_batches(store, torch.device("cpu"), ["compile"])
    plain, _ = learner_and_batches(store, torch.device("cpu"), [])
    group = [batches.load(np.arange(start, start + 8)) for start in (0, 10, 13)]
    assert len({len(batch.present) for batch in group}) == 3
    results = [(torch.manual_seed(0), learner.step(group, 0, 0.01))[1] for learner in (compiled, plain)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    assert counter.frame_count == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("speedups", CANDIDATES, ids=str)
def test_a_gpu_trains_as_the_cpu_does(store, speedups):
    assert disagreement(store, torch.device("cuda"), speedups) < TOLERANCE
