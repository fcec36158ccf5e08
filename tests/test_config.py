import pytest

from harness.config import Train
from tests.helpers import recipe


@pytest.mark.parametrize(
    ("name", "stream", "norm"),
    [("ma_stgcn", "bone_vel", "batch"), ("te_stgcn", "joint_vel", "group"), ("ctr_gcn", "joint", "batch")],
)
def test_automatic_norm(name, stream, norm):
    assert recipe({"model.name": name, "data.stream": stream}).model.norm == norm


def test_equal_networks_resolve_alike():
    switched_off = {"model.mja": False, "model.mcr": False, "model.mcr_mode": "in_block"}
    assert recipe(switched_off) == recipe({"model.name": "te_stgcn"})


def test_a_switch_overrides_the_name():
    model = recipe({"model.name": "ctr_gcn", "model.mja": True}).model
    assert (model.ssre, model.mra, model.mja, model.mcr) == (False, False, True, False)


def test_defaults_are_the_papers():
    train = Train()
    assert (train.epochs, train.warmup_epochs, train.lr, train.final_lr) == (90, 5, 0.1, 1e-4)
    assert (train.batch_size, train.accumulate, train.weight_decay, train.ema) == (16, 2, 4e-4, 0.999)
