import pytest
import torch
from safetensors.torch import load_file

from harness.artifacts import TrialFolder
from harness.config import Train
from harness.fingerprints import code_fingerprint
from harness.training.checkpoint import epoch_of_catching_up
from tests.helpers import curves, interrupt, run, trial, weights

CHANGES = {"train.epochs": 4, "train.batch_size": 32}
LSTM = CHANGES | {"model.name": "p_lstm"}  # which is quicker


@pytest.fixture(scope="module")
def undisturbed(store, tmp_path_factory):
    return weights(run(trial(store, CHANGES), tmp_path_factory.mktemp("undisturbed")).output)


def resume(made, output, **fields):
    """The epochs that were trained, as against restored."""
    reports = []
    run(made, output, reports.append, **fields)
    return [epochs[0].epoch for epochs in reports if len(epochs) == 1]


def flip(path, at=5000):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_an_interrupted_trial_resumes_to_the_same_weights(store, tmp_path, undisturbed):
    folder = interrupt(trial(store, CHANGES), tmp_path, after=3)
    assert [checkpoint.epoch for checkpoint in folder.checkpoints()] == [2, 3]
    assert not (tmp_path / "trials").exists()
    assert resume(trial(store, CHANGES), tmp_path) == [4]
    assert weights(tmp_path) == undisturbed
    assert not folder.unfinished.exists()


@pytest.mark.parametrize(
    ("damage", "damaged", "trained"),
    [(flip, 1, [3, 4]), (lambda path: path.write_bytes(b""), 1, [3, 4]), (flip, 2, [1, 2, 3, 4])],
    ids=["one bit", "emptied", "both"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    store, tmp_path, undisturbed, caplog, damage, damaged, trained
):
    folder = interrupt(trial(store, CHANGES), tmp_path, after=3)
    for checkpoint in folder.checkpoints()[-damaged:]:
        damage(folder.unfinished / checkpoint.name)
    assert resume(trial(store, CHANGES), tmp_path) == trained
    assert "checkpoint of epoch 3 is damaged" in caplog.text
    assert weights(tmp_path) == undisturbed
    [only] = (tmp_path / "tensorboard").iterdir()
    assert [step for step, _ in curves(only)["train/loss"]] == [1, 2, 3, 4]


def test_the_one_sound_checkpoint_is_kept_until_it_has_a_successor(store, tmp_path):
    folder = interrupt(trial(store, CHANGES), tmp_path, after=3)
    flip(folder.unfinished / folder.checkpoints()[-1].name)
    interrupt(trial(store, CHANGES), tmp_path, after=3)
    assert [checkpoint.epoch for checkpoint in folder.checkpoints()] == [2, 3]
    assert resume(trial(store, CHANGES), tmp_path) == [4]


@pytest.mark.parametrize(("keep_old", "trained"), [(True, [3, 4]), (False, [1, 2, 3, 4])])
def test_a_checkpoint_of_other_code_is_continued_only_on_request_and_marks_its_trial(
    store, tmp_path, keep_old, trained
):
    folder = interrupt(trial(store, CHANGES), tmp_path, after=2)
    for checkpoint in folder.checkpoints():
        (folder.unfinished / checkpoint.name).rename(folder.unfinished / checkpoint._replace(code="older").name)
    assert resume(trial(store, CHANGES), tmp_path, keep_old=keep_old) == trained
    assert (folder.record().code != code_fingerprint()) == keep_old


def test_checkpoints_of_other_code_are_set_aside_and_not_deleted(store, tmp_path):
    folder = interrupt(trial(store, LSTM), tmp_path, after=1)
    [checkpoint] = folder.checkpoints()
    older = checkpoint._replace(code="older").name
    (folder.unfinished / checkpoint.name).rename(folder.unfinished / older)
    run(trial(store, LSTM), tmp_path)
    assert len(list(tmp_path.glob(f"replaced/*/{older}"))) == 1


def test_a_decay_that_is_added_late_waits_for_a_run_of_its_own(store, tmp_path):
    both = trial(store, LSTM, decays=(0.999, 0.9))
    interrupt(trial(store, LSTM), tmp_path / "added", after=3)
    reports = []
    run(both, tmp_path / "added", reports.append)
    assert [epochs[-1].epoch for epochs in reports] == [3, 4, 1, 2, 3, 4]
    assert weights(tmp_path / "added") == weights(run(both, tmp_path / "undisturbed").output)
    [first_run] = (tmp_path / "added/replaced").iterdir()
    assert [file.name for file in first_run.glob("model*")] == ["model.safetensors"]


def test_a_decay_that_is_added_early_joins_and_counts_once_it_has_caught_up(store, tmp_path):
    changes = LSTM | {"train.epochs": 5}
    both = trial(store, changes, decays=(0.999, 0.2))
    interrupt(trial(store, changes), tmp_path / "added", after=1)
    interrupt(both, tmp_path / "added", after=2)
    assert resume(both, tmp_path / "added") == [3, 4, 5]

    undisturbed = run(both, tmp_path / "undisturbed")
    added = TrialFolder(tmp_path / "added", both.name)
    # 0.2 ** 9 is the first power below a millionth, and an epoch has three steps.
    assert [epoch.epoch for epoch in added.record().history if 0.2 in epoch.top1] == [4, 5]
    averages = [load_file(folder.finished / both.weights_file(0.2)) for folder in (added, undisturbed)]
    for average in averages:
        del average["input_norm.num_batches_tracked"]  # which is neither averaged nor used
    torch.testing.assert_close(*averages, rtol=0, atol=1e-6)


def test_a_decay_that_is_no_longer_asked_for_is_kept(store, tmp_path):
    interrupt(trial(store, LSTM, decays=(0.999, 0, 0.5)), tmp_path, after=2)
    assert set(run(trial(store, LSTM), tmp_path).record().trial.decays) == {0.999, 0, 0.5}


@pytest.mark.parametrize(("epochs_done", "epoch"), [(10, 22), (78, 90), (79, None), (90, None)])
def test_the_papers_decay_catches_up_in_twelve_epochs_of_ntu(epochs_done, epoch):
    assert epoch_of_catching_up(Train(), 0.999, epochs_done, clips=40_091) == epoch


def test_a_users_files_among_the_checkpoints_and_curves_survive(store, tmp_path):
    folder = interrupt(trial(store, LSTM), tmp_path, after=2)
    [curves_folder] = (tmp_path / "tensorboard").iterdir()
    own_files = [folder.unfinished / "best.pt", curves_folder / "events.out.tfevents.1.my-laptop"]
    for file in own_files:
        file.write_text("mine")
    run(trial(store, LSTM), tmp_path, label="another grid")
    assert [*folder.unfinished.iterdir(), *curves_folder.iterdir()] == own_files
