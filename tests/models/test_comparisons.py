"""The models to compare with, each against its equations written out."""

import numpy as np
import pytest
import torch

from harness.layouts import SBU
from harness.models import build
from harness.models.p_lstm import PartAwareLayer
from harness.models.st_gcn import partitions
from harness.ops.constants import EPSILON
from harness.task import Task
from tests.helpers import SMALL_IMAGES, recipe

NEIGHBOURS = [np.flatnonzero(row <= 1) for row in SBU.hops()]


def network(name, planar=False, **settings):
    torch.manual_seed(0)
    changes = (
        SMALL_IMAGES | {"model.name": name, "data.stream": "joint"} | {f"model.{k}": v for k, v in settings.items()}
    )
    return build(recipe(changes), Task(layout=SBU, classes=["a", "b"], bodies=2, planar=planar)).eval()


def normed(norm, x):
    return x / (1 + EPSILON) ** 0.5 * norm.weight + norm.bias


@pytest.mark.parametrize("strategy", ["uniform", "distance", "spatial"])
def test_st_gcn_averages_each_subset_of_neighbours_with_its_own_weights(strategy):
    unit, x = network("st_gcn", partition=strategy).blocks[1].graph, torch.randn(2, 3, 15, 4)
    torch.nn.init.normal_(unit.importance)
    depth, values = SBU.hops()[SBU.index("torso")], unit.value(x).unflatten(-1, (len(partitions(SBU, strategy)), 4))
    expected = torch.zeros_like(x)
    for joint, neighbours in enumerate(NEIGHBOURS):
        for other in neighbours:
            spatial = 0 if other == joint else 1 if depth[other] < depth[joint] else 2
            k = {"uniform": 0, "distance": min(spatial, 1), "spatial": spatial}[strategy]
            expected[:, :, joint] += unit.importance[k, joint, other] * values[:, :, other, k] / len(neighbours)
    torch.testing.assert_close(unit(x, None), normed(unit.norm, expected).relu())


def test_agcn_adds_three_graphs():
    unit, x = network("agcn", width=8).blocks[1].graph, torch.randn(1, 3, 15, 8)
    for parameter in (unit.learned, unit.norm.weight, unit.value.bias):
        torch.nn.init.normal_(parameter)
    embedded, total = unit.theta_phi(x[0]).unflatten(-1, (2, 3, 2)), 0
    for k, (weight, bias) in enumerate(zip(unit.value.weight.chunk(3), unit.value.bias.chunk(3), strict=True)):
        similar = torch.einsum("tvc,tuc->uv", embedded[:, :, 0, k], embedded[:, :, 1, k]).div(3 * 2).softmax(dim=1)
        total += (unit.body[k] + unit.learned[k] + similar) @ x @ weight.T + bias
    torch.testing.assert_close(unit(x, None), (normed(unit.norm, total) + x).relu(), atol=1e-4, rtol=1e-4)


def test_each_part_of_the_lstm_has_its_own_cell():
    layer, x = PartAwareLayer([2, 3], cell=4), torch.randn(5, 1, 5)
    hidden, cells, expected = torch.zeros(8), [torch.zeros(4), torch.zeros(4)], []
    for frame in x[:, 0]:
        past = (layer.recurrent @ hidden + layer.bias).view(4, 2, 4)
        for part, (weights, own) in enumerate(zip(layer.parts, frame.split([2, 3]), strict=True)):
            i, f, g = weights @ own + past[:3, part]
            cells[part] = f.sigmoid() * cells[part] + i.sigmoid() * g.tanh()
        expected.append(hidden := (layer.output_gate @ frame + past[3].flatten()).sigmoid() * torch.cat(cells).tanh())
    torch.testing.assert_close(layer(x)[:, 0], torch.stack(expected))


@pytest.mark.parametrize("kind", ["joint", "limb"])
def test_heatmaps_are_gaussians_weighted_by_confidence(kind):
    clips = torch.rand(1, 2, 3, 2, 15) * 0.9 + 0.1
    clips[0, 1, :, :, 4] = 0
    volume = network("pose_c3d", planar=True, heatmaps=kind).heatmaps(clips)[0].unflatten(1, (16, 16))
    points, confidence = clips[0, :, :2].permute(0, 2, 3, 1).numpy(), clips[0, :, 2].numpy()
    low, high = points[confidence > 0].min(axis=0), points[confidence > 0].max(axis=0)
    pixels, grid = (points - (low + high) / 2) / (1.25 * (high - low).max()) * 16 + 7.5, np.mgrid[:16, :16][::-1]
    expected = np.zeros((2, 2, 16, 16, 15))
    for person, frame, joint in np.ndindex(2, 2, 15):
        ends = [joint, SBU.parents()[joint] if kind == "limb" else joint]
        along = np.linspace(*pixels[person, frame, ends], 400)[..., None, None]
        distance = np.square(grid - along).sum(axis=1).min(axis=0)
        expected[person, frame, ..., joint] = np.exp(-distance / (2 * 0.6**2)) * confidence[person, frame, ends].min()
    np.testing.assert_allclose(volume, expected.max(axis=0), atol=1e-3)


def test_3d_heatmaps_ignore_depth():
    model, clips = network("pose_c3d"), torch.randn(1, 2, 3, 4, 15)
    assert torch.equal(model.heatmaps(clips), model.heatmaps(clips * torch.tensor([1, 1, 9.0])[:, None, None]))


def test_pseudo_images_are_relative_to_the_torso_and_follow_the_limbs():
    model, clips = network("clip_cnn", image_size=30), torch.randn(1, 2, 3, 30, 15)
    chain, shoulder = SBU.chain(), SBU.index("left_shoulder")
    expected = (clips[0][..., chain] - clips[0, 0, :, :, shoulder, None]).permute(1, 0, 3, 2).flatten(1, 2)
    torch.testing.assert_close(model.images(clips)[0], expected, atol=1e-4, rtol=1e-4)
    assert chain[chain.index(shoulder) :][:3] == [SBU.index(f"left_{joint}") for joint in ("shoulder", "elbow", "hand")]


def test_only_a_new_training_downloads_weights(monkeypatch):
    import timm

    asked, create = [], timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **rest: asked.append(pretrained) or create(name, **rest)
    )
    settings = recipe(SMALL_IMAGES | {"model.name": "clip_cnn", "model.pretrained": True})
    for download in (True, False):
        build(settings, Task(layout=SBU, classes=["a", "b"], bodies=1), download)
    assert asked == [True, False]
