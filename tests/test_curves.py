import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.helpers import curves, interrupt, run, trial


@pytest.fixture
def made(store):
    return trial(store, {"train.epochs": 4}, decays=(0.5, 0.0), evaluate_every=2)


def test_a_restarted_trial_has_one_file_and_one_curve_for_each_figure(made, tmp_path):
    interrupt(made, tmp_path, after=2, label="ema ema=0.5")
    [file] = tmp_path.glob("tensorboard/ema ema=0.5 */*")
    with file.open("rb") as watching:  # as a running TensorBoard does
        history = run(made, tmp_path, label="ema ema=0.5").record().history
        assert watching.read() == file.read_bytes()
    found = curves(file.parent)
    assert found["train/loss"] == [(epoch.epoch, pytest.approx(epoch.loss)) for epoch in history]
    for decay in (0.5, 0):
        assert found[f"test_top1/ema{decay}"] == [(e.epoch, pytest.approx(e.top1[decay])) for e in history if e.top1]
    assert [sum(tag.startswith(gate) for tag in found) for gate in ("mja_gamma/", "mcr_delta/")] == [10, 9]
    assert found["mja_gamma/block10"][-1][1] != 0 != found["mcr_delta/block09"][-1][1]
    assert found["final/test_top1"] == found["test_top1/ema0.5"][-1:]


def test_a_torn_file_and_a_former_label_are_replaced(made, tmp_path):
    interrupt(made, tmp_path, after=1, label="before")
    interrupt(made, tmp_path, after=2, label="../a/b")
    [file] = tmp_path.glob("tensorboard/*/*")
    file.write_bytes(file.read_bytes() + b"torn")
    run(made, tmp_path, label="../a/b")
    [file] = tmp_path.glob("tensorboard/*/*")
    assert file.parent.name.startswith("a b ")
    assert [step for step, _ in curves(file.parent)["train/lr"]] == [1, 2, 3, 4]


def test_hparams_hold_the_recipe(made, tmp_path):
    run(made, tmp_path, label="main")
    [folder] = (tmp_path / "tensorboard").iterdir()
    content = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
    values = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG]).hparams
    assert (values["cell"].string_value, values["train.lr"].number_value, values["model.mja"].bool_value) == (
        "main",
        0.02,
        True,
    )
    assert set(values) > set(made.recipe.flat())
