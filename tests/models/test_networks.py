import numpy as np
import pytest
import torch
from torch.nn import functional as F

from harness.inference.convert import from_official
from harness.layouts import COCO, NTU, SBU
from harness.models import NETWORKS, build, saved
from harness.models.layers import Norm
from harness.task import Task
from tests.helpers import SMALL_IMAGES, recipe

NTU60 = Task(layout=NTU, classes=[f"class {index}" for index in range(60)], bodies=2)
SMALL = Task(layout=SBU, classes=["a", "b", "ç"], bodies=2)


def network(changes, task=SMALL):
    torch.manual_seed(0)
    return build(recipe(SMALL_IMAGES | changes), task)


def size(changes, task=NTU60):
    return sum(parameter.numel() for parameter in network(changes | {"model.width": 64}, task).parameters())


def clips(count=4):
    x = torch.randn(count, 2, 3, 8, 15, generator=torch.Generator().manual_seed(1))
    x[::2, 1] = 0
    return x


def test_ctr_gcn_matches_the_official_implementation(shared):
    settings = {
        "model.name": "ctr_gcn",
        "model.width": 64,
        "model.absent_bodies": "pad",
        "model.drop_path": 0,
    }
    model = network(settings, NTU60)
    model.load_state_dict(from_official(torch.load(shared("reference/ctrgcn_weights.pt"), weights_only=True)))
    official = np.load(shared("reference/ctrgcn_outputs.npz"))
    x = torch.from_numpy(official["input"]).float()
    with torch.no_grad():
        np.testing.assert_allclose(model.eval()(x), official["eval_logits"], atol=1e-4, rtol=0)
    logits = model.train()(x)
    np.testing.assert_allclose(logits.detach(), official["train_logits"], atol=1e-4, rtol=0)
    F.cross_entropy(logits, torch.from_numpy(official["labels"])).backward()
    for block, expected in zip(model.blocks, official["adjacency_grad"], strict=True):
        assert np.linalg.norm(block.graph.adjacency.grad.numpy() - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("people", "interact"), [("apart", False), ("together", True)])
def test_only_in_one_graph_does_a_person_change_what_the_other_contributes(people, interact):
    model, x = network({"model.people": people, "model.width": 8}).eval(), clips()[1::2]
    for block in model.blocks:
        torch.nn.init.ones_(block.graph.norm.weight)
    exchanged = torch.stack([x[:, 0], x[:, 1].flip(0)], dim=1)
    assert torch.allclose(model(x).sum(dim=0), model(exchanged).sum(dim=0), rtol=1e-4) != interact


def test_parameter_counts():
    assert size({"model.name": "ctr_gcn", "model.absent_bodies": "pad"}) == 1_446_672
    baseline = size({"model.name": "te_stgcn"})
    assert size({"model.mcr": False}) - baseline == 66_260
    assert size({}) - baseline == 66_269
    assert size({"model.mcr_mode": "in_block"}) - baseline == 66_270


def test_parameter_counts_of_the_models_to_compare_with():
    """The first four are those of the official code, which has no vector for an absent person."""
    for partition, official in {"uniform": 2_648_956, "distance": 2_873_894, "spatial": 3_098_832}.items():
        assert size({"model.name": "st_gcn", "model.partition": partition}) == official + 256
    assert size({"model.name": "agcn", "model.absent_bodies": "pad"}) == 3_469_510
    assert size({"model.name": "st_gcn", "model.edge_importance": False}) == 3_098_832 + 256 - 10 * 3 * 25 * 25
    assert round(size({"model.name": "pose_c3d"}, NTU60.model_copy(update={"layout": COCO})), -5) == 2_000_000


@pytest.mark.parametrize("name", ["st_gcn", "agcn"])
def test_mja_and_mcr_start_as_the_identity_in_other_backbones_and_then_act(name):
    plain, aware = (network({"model.name": name, "model.mja": on, "model.mcr": on}).eval() for on in (False, True))
    for block in (*plain.blocks, *aware.blocks):
        torch.nn.init.ones_(block.graph.norm.weight)
    torch.testing.assert_close(aware(clips()), plain(clips()))
    for gate in (aware.blocks[0].mja.gamma, aware.blocks[0].mcr.delta):
        before = aware(clips())
        torch.nn.init.ones_(gate)
        assert not torch.allclose(aware(clips()), before, rtol=1e-3)


@pytest.mark.parametrize("changes", [{"model.name": "te_stgcn"}, {}, {"model.mcr_mode": "in_block"}])
def test_added_modules_are_the_identity_at_initialisation(changes):
    plain, extended = network({"model.name": "ctr_gcn"}), network(changes)
    for block in (*plain.blocks, *extended.blocks):
        torch.nn.init.ones_(block.graph.norm.weight)  # at 1e-6 it would hide a change to the adjacency
    torch.testing.assert_close(extended.eval()(clips()), plain.eval()(clips()), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_gets_a_gradient(name):
    model = network({"model.name": name})
    model(clips()).square().sum().backward()
    without = [key for key, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()]
    assert [key for key in without if not key.endswith("mja.conv2.bias")] == []  # which a softmax cancels


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_model_is_enough_to_predict(name, tmp_path):
    model = network({"model.name": name})
    model(clips())  # moves the running statistics
    saved.save(
        saved.SavedModel(model, recipe(SMALL_IMAGES | {"model.name": name}), SMALL), tmp_path / "model.safetensors"
    )
    loaded = saved.load(tmp_path / "model.safetensors")
    assert loaded.task == SMALL
    assert torch.equal(loaded.network(clips()), model.eval()(clips()))


def test_absent_bodies_are_not_computed():
    model, bodies = network({}).eval(), []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: bodies.append(len(inputs[0])))
    together = model(clips())
    assert bodies == [6]
    torch.testing.assert_close(together, torch.cat([model(clip[None]) for clip in clips()]), atol=1e-4, rtol=1e-4)


def test_drop_path_rises_linearly_and_drops_whole_clips():
    model = network({"model.drop_path": 0.3})
    first, *keeps = model.drop_path(torch.arange(5000).repeat_interleave(2), 5000)
    assert first is None
    for keep, chance in zip(keeps, np.linspace(0, 0.3, 10)[1:], strict=True):
        assert torch.equal(keep[::2], keep[1::2])
        assert keep.unique().tolist() == pytest.approx([0, 1 / (1 - chance)])
        assert keep.mean().item() == pytest.approx(1, abs=0.03)
    assert model.eval().drop_path(torch.arange(4), 4) == [None] * 10


def test_agcn_survives_fp16():
    """Its attention sums a product over every frame and channel, which can pass fp16's largest number."""
    unit = network({"model.name": "agcn", "model.width": 64}).blocks[1].graph
    x = 5 * torch.rand(1, 1, 15, 64).expand(-1, 150, -1, -1)
    expected = unit.similarity(x)
    torch.testing.assert_close(unit.similarity(x.half()), expected, atol=0.05, rtol=0)


def test_running_statistics_are_torchs():
    ours, theirs, x = Norm("batch", 6), torch.nn.BatchNorm2d(6), 2 + 3 * torch.randn(2, 3, 4, 6)
    ours(x), theirs(x.permute(0, 3, 1, 2))
    torch.testing.assert_close((ours.running_mean, ours.running_var), (theirs.running_mean, theirs.running_var))
