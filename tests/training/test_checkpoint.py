import pytest

from harness.fingerprints import code_fingerprint
from tests.helpers import curves, interrupt, run, trial, weights

CHANGES = {"train.epochs": 4, "train.batch_size": 32}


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


def test_an_added_decay_starts_over(store, tmp_path):
    interrupt(trial(store, CHANGES), tmp_path, after=2)
    assert resume(trial(store, CHANGES, decays=(0.999, 0.5)), tmp_path) == [1, 2, 3, 4]
