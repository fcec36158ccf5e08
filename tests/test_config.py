import pytest

from harness.config import Recipe, Train
from tests.helpers import recipe


@pytest.mark.parametrize(
    ("name", "stream", "norm"),
    [("ma_stgcn", "bone_vel", "batch"), ("te_stgcn", "joint_vel", "group"), ("ctr_gcn", "joint", "batch")],
)
def test_the_papers_norm_is_not_the_default(name, stream, norm):
    settings = {"model.name": name, "data.stream": stream}
    assert (recipe(settings | {"model.norm": "auto"}).model.norm, recipe(settings).model.norm) == (norm, "batch")


def test_equal_networks_resolve_alike():
    switched_off = {"model.mja": False, "model.mcr": False, "model.mcr_mode": "in_block"}
    assert recipe(switched_off) == recipe({"model.name": "te_stgcn"})


def test_a_switch_overrides_the_name():
    model = recipe({"model.name": "ctr_gcn", "model.mja": True}).model
    assert (model.ssre, model.mra, model.mja, model.mcr) == (False, False, True, False)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"model.name": "p_lstm"}, ("adamw", 3e-3, 0.01)),
        ({"model.name": "p_lstm", "train.lr": 1e-3}, ("adamw", 1e-3, 0.01)),
        ({"model.name": "p_lstm", "train.lr": 0.011}, ("adamw", 0.011, 0.01)),
        ({"model.name": "p_lstm", "train.optimizer": "sgd"}, ("sgd", 0.1, 4e-4)),
        ({"model.name": "st_gcn", "train.lr": 1e-3}, ("sgd", 1e-3, 1e-4)),
        ({"train.optimizer": "adamw"}, ("adamw", 1e-3, 0.01)),
    ],
)
def test_unset_optimiser_settings_follow_the_model(given, expected):
    resolved = Recipe.model_validate({"data": {"dataset": "a", "split": "b"}}).changed(given).resolved()
    assert (resolved.train.optimizer, resolved.train.lr, resolved.train.weight_decay) == expected
    assert resolved.resolved() == resolved


def test_a_model_ignores_others_settings_and_refuses_their_modules():
    assert recipe({"model.name": "p_lstm", "model.partition": "uniform", "model.drop_path": 0.3}) == recipe(
        {"model.name": "p_lstm"}
    )
    with pytest.raises(ValueError, match="p_lstm has no such module"):
        recipe({"model.name": "p_lstm", "model.mja": True})
    with pytest.raises(ValueError, match="joint or bone"):
        recipe({"model.name": "pose_c3d", "data.stream": "bone_vel"})


def test_defaults_are_the_papers():
    train = Train()
    assert (train.epochs, train.warmup_epochs, train.lr, train.final_lr) == (90, 5, 0.1, 1e-4)
    assert (train.batch_size, train.accumulate, train.weight_decay, train.ema) == (16, 2, 4e-4, 0.999)
