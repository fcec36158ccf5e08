import time

import pytest

from harness.locks import sole_writer
from harness.study.progress import Progress, Status, close_last_status
from tests.helpers import harness, launch_json, status, write_study


@pytest.fixture
def midway(tmp_path):
    """As a launch leaves it, with two trials at a time."""
    running = {"state": "running", "epochs": 90, "epoch_seconds": 60, "heard": time.time() + 60, "loss": 1.5}
    trials = [
        Progress(label="streams [bold]joint", epoch=30, top1=71.25, where="w1 GPU 0", **running),
        Progress(label="b", epoch=60, restarts=1, **running),
        Progress(label="c", epochs=90),
        Progress(label="d", epochs=90),
        Progress(label="e", epochs=90, state="failed", note="The loss is not finite"),
    ]
    (tmp_path / "status.json").write_text(Status(title="grid", lanes=2, trials=trials).model_dump_json())
    return tmp_path


def test_a_running_study(midway, monkeypatch):
    monkeypatch.setattr("harness.terminal.stdout.width", 120)
    with sole_writer(midway):
        found, shown = status(midway), harness("status", midway).stdout
    assert (found["state"], found["seconds_left"]) == ("running", (60 + 30 + 90 + 90) * 60 / 2)
    assert [trial["seconds_left"] for trial in found["trials"]] == [3600, 1800, None, None, None]
    row = "streams [bold]joint running on w1 GPU 0 30/90 1.500 71.2 1:00:00"
    for phrase in ("0 of 5 finished, 1 failed, about 2:15:00 left", row, "try 2", "e: The loss is not finite"):
        assert phrase in " ".join(shown.split())


def test_a_killed_launch_is_not_shown_as_running_even_while_the_next_one_starts(midway):
    states = ["interrupted", "interrupted", "waiting", "waiting", "failed"]
    assert [trial["state"] for trial in status(midway)["trials"]] == states
    assert "Launch the study again" in harness("status", midway).stdout
    with sole_writer(midway):
        close_last_status(midway)
        assert (status(midway)["state"], [trial["state"] for trial in status(midway)["trials"]]) == ("starting", states)


def test_by_study_file_before_and_after_a_launch(tmp_path, store):
    study = write_study(tmp_path, store)
    assert "No launch has written" in harness("status", study).stderr
    for _ in range(2):  # the second has nothing to train
        [result] = launch_json(study)["results"]
        found = status(study)
        [only] = found["trials"]
        assert (found["state"], only["state"], only["epoch"]) == ("finished", "finished", 1)
        assert (only["trial"], only["top1"]) == (result["trial"], result["top1"])
    assert harness("status", study, "output=elsewhere").exit_code == 1


def test_a_damaged_status_does_not_stop_a_launch(tmp_path, store):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/status.json").write_text("{")
    assert "damaged" in harness("status", tmp_path / "out").stderr
    assert launch_json(write_study(tmp_path, store))["trained"] == 1
