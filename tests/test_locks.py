"""The lease is tested on a bucket in memory, with its times shortened. tests/cluster has it on a real server."""

import threading
import time

import pytest

from harness import locks
from harness.bucket import BucketPath
from harness.cli.conventions import plain_errors
from harness.errors import HarnessError
from harness.locks import has_writer, sole_writer


@pytest.fixture
def objects(monkeypatch):
    """When each was written, by key."""
    held = {}

    def listing(self):
        return {key.removeprefix(f"{self.key}/"): at for key, at in held.copy().items() if key.startswith(self.key)}

    monkeypatch.setattr(BucketPath, "listing", listing)
    monkeypatch.setattr(BucketPath, "is_file", lambda self: self.key in held)
    monkeypatch.setattr(BucketPath, "upload", lambda self, source: held.update({self.key: time.time()}))
    monkeypatch.setattr(BucketPath, "unlink", lambda self, missing_ok: held.pop(self.key, None))
    monkeypatch.setattr(locks, "BEAT", 0.05)
    monkeypatch.setattr(locks, "LEASE", 2)
    return held


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, objects):
    return tmp_path if request.param == "disk" else BucketPath("b/out")


def test_a_folder_has_one_writer(folder):
    with sole_writer(folder):
        with pytest.raises(HarnessError, match="Another process"), sole_writer(folder):
            pass
        assert has_writer(folder)
    assert not has_writer(folder)
    with sole_writer(folder):
        assert has_writer(folder)


def test_writers_that_come_together_never_overlap(folder):
    inside, most = [], [0]

    def write():
        try:
            with sole_writer(folder):
                inside.append(1)
                most.append(len(inside))
                time.sleep(0.2)
                inside.pop()
        except HarnessError:
            pass

    threads = [threading.Thread(target=write) for _ in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert max(most) <= 1


@pytest.mark.parametrize("age", [1.5, 3600])
def test_a_dead_writers_claim_is_cleared(objects, age):
    claim = "b/out/.lock/" + "dead" * 8
    objects.update(dict.fromkeys([claim, f"{claim}.beat", "b/out/.lock/notes.txt"], time.time() - age))
    with sole_writer(BucketPath("b/out")):
        assert not any(claim in key for key in objects.copy())
    assert list(objects) == ["b/out/.lock/notes.txt"]


def test_a_writer_that_was_taken_for_dead_stops(objects):
    with plain_errors(), pytest.raises(HarnessError, match="has taken over"), sole_writer(BucketPath("b/out")):
        objects.clear()
        for _ in range(600):
            time.sleep(0.05)
