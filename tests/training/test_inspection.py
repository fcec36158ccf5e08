import numpy as np
import pytest
import torch

from harness.data.batches import Batches
from harness.models import build
from harness.training.inspection import count_flops, map_motion
from tests.helpers import decoded, recipe

CPU = torch.device("cpu")


def test_flops_are_twice_the_multiply_adds(store):
    network, hidden, frames = build(recipe({"model.name": "p_lstm"}), store.task()), 6 * 4, 7
    layers = sum(4 * hidden * (inputs + hidden) for inputs in (2 * 15 * 3, hidden))
    assert count_flops(network, store.task(), frames, CPU) == 2 * (frames * layers + hidden * 8)


@pytest.mark.parametrize("absent", ["skip", "pad"])
def test_maps_are_the_first_persons_in_the_block_that_is_open_widest(store, absent):
    settings = recipe({"model.absent_bodies": absent, "model.width": 8})
    network, batches = build(settings, store.task()), Batches(decoded(store), settings, CPU)
    block, rows, energies = network.blocks[2], store.rows("xsub", "test"), []
    torch.nn.init.constant_(block.mja.gamma, -0.5), torch.nn.init.constant_(block.mcr.delta, 0.25)
    maps = map_motion(network, batches, rows, torch.float32)
    assert maps.gates == {"mja": (3, -0.5), "mcr": (3, 0.25)}
    block.mcr.register_forward_pre_hook(lambda _, given: energies.append(given[0][0]))
    with torch.no_grad():
        for row in rows[batches.labels[rows] == 7]:  # a class with two people
            network(*batches.load(row[None])[:2])
        expected = {"mja": block.mja.weights(torch.stack(energies)), "mcr": block.mcr.similarity(torch.stack(energies))}
    for name, each in expected.items():
        np.testing.assert_allclose(maps.classes[7][name], each.mean(dim=0), atol=1e-4)
