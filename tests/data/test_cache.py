import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from harness.data import cache
from harness.data.cache import Decoded
from harness.data.prepare import Source, prepare
from harness.errors import HarnessError
from harness.files import write_text
from harness.machine import cache_folder
from tests.helpers import decoded, write_ntu
from tests.own_files import csv_table, write_csv, write_npy


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))


def test_it_is_mapped_and_holds_all_that_a_trial_needs(store, tmp_path):
    shutil.copytree(store.folder, tmp_path / "store")
    Decoded(tmp_path / "store", store.manifest.fingerprint)
    shutil.rmtree(tmp_path / "store")
    again = Decoded(tmp_path / "store", store.manifest.fingerprint)
    assert isinstance(again.poses.base.base, np.memmap)
    assert (again.manifest, again.index) == (store.manifest, store.index)
    np.testing.assert_array_equal(again.poses.ravel(), np.concatenate(list(store.points())))
    rows = store.rows("xsub", "test")
    np.testing.assert_equal(list(again.clips(rows)), list(store.clips(rows)))


@pytest.mark.parametrize("file", ["points.f32", "clips.parquet", "checksums.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:5], lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:]])
def test_a_damaged_cache_is_rebuilt(store, caplog, file, damage):
    decoded(store)
    [path] = cache_folder().rglob(file)
    path.write_bytes(damage(sound := path.read_bytes()))
    decoded(store)
    assert path.read_bytes() == sound
    assert "is damaged" in caplog.text


def test_a_store_that_has_changed_since_the_launch_is_refused(store):
    with pytest.raises(HarnessError, match="has changed"):
        Decoded(store.folder, "another")


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Three small ones of the same size."""
    made = []
    for seed in range(3):
        raw = tmp_path_factory.mktemp("raw")
        write_ntu(raw, "S001C001P001R001A001", seed=seed)
        made.append(prepare(Source("ntu60", str(raw)), tmp_path_factory.mktemp("small")))
    return made


def entry(store):
    return cache_folder() / store.manifest.fingerprint


def last_used(folder, days_ago):
    then = time.time() - days_ago * 86400
    os.utime(folder, (then, then))


def cached(stores):
    return [entry(store).exists() for store in stores]


def test_an_entry_goes_after_a_month_without_use(stores):
    for store in stores:
        decoded(store)
    for store, days in zip(stores, [31, 29, 31], strict=True):
        last_used(entry(store), days)
    decoded(stores[2])
    assert cached(stores) == [False, True, True]


@pytest.mark.parametrize("limit", ["MOST_BYTES", "SPARE_BYTES"])
def test_an_entry_stays_for_as_long_as_it_is_mapped(stores, monkeypatch, limit):
    poses = decoded(stores[0]).poses
    last_used(entry(stores[0]), 100)
    monkeypatch.setattr(cache, limit, {"MOST_BYTES": 0, "SPARE_BYTES": 2**60}[limit])
    decoded(stores[1])
    decoded(stores[2])
    assert cached(stores) == [True, False, True]
    del poses
    decoded(stores[1])
    assert cached(stores) == [False, True, False]


def test_the_longest_unused_entry_makes_room(stores, monkeypatch):
    decoded(stores[0])
    decoded(stores[1])
    last_used(entry(stores[1]), 1)
    monkeypatch.setattr(cache, "MOST_BYTES", 2 * sum(path.stat().st_size for path in entry(stores[0]).iterdir()))
    decoded(stores[2])
    assert cached(stores) == [True, False, True]


def test_pruning_takes_a_killed_decoding_and_nothing_but_entries(stores, monkeypatch):
    killed = "a" * 16 + "/.points.f32.0123abcd.partial"
    others = ["kernels/points.f32", "gpu/checksums.json", "b" * 16 + "/notes.txt", "c" * 16 + "/clips.parquet"]
    for name in [killed, *others]:
        write_text(cache_folder() / name, "")
        last_used((cache_folder() / name).parent, 0 if name == killed else 100)
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    decoded(stores[0])
    assert not (cache_folder() / killed).parent.exists()
    assert all((cache_folder() / name).exists() for name in others)


USE_THE_CACHE = """
import sys
from pathlib import Path

from harness.data.cache import Decoded
from harness.data.prepare import Source, prepare
from harness.errors import HarnessError
from harness.readers import reader_for
from harness.readers.base import Options

steps = [
    lambda: Decoded(Path(sys.argv[1]), sys.argv[2]),
    lambda: prepare(Source("npy", "raw", layout="sbu", third="z"), Path("new")),
    lambda: list(reader_for("csv").recordings(Path("raw.csv"), Options())),  # as `predict` does
]
for step in steps:
    try:
        step()
        print("done")
    except HarnessError as error:
        print(error)
"""


@pytest.fixture
def use_mounted_cache(store, tmp_path, require):
    """Decode a store, prepare one and read a CSV file, with the cache on its own disk. Gives a line for each."""
    private = ["unshare", "--mount", "--map-root-user"]
    require(shutil.which("unshare") and subprocess.run([*private, "true"]).returncode == 0, "needs mount namespaces")
    random = np.random.default_rng(0)
    clips = {f"clip{number}": random.normal(size=(1, 100, 15, 3)) for number in range(6)}
    write_npy(tmp_path / "raw", clips)
    write_csv(tmp_path / "raw.csv", csv_table(clips))

    def use(mount_options):
        script = f'mkdir cache; mount -t tmpfs -o {mount_options} none cache; exec "$@"'
        python = [sys.executable, "-c", USE_THE_CACHE, store.folder, store.manifest.fingerprint]
        command = [*private, "sh", "-ec", script, "--", *python]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return use


def test_a_full_disk_under_the_cache_is_named_with_its_remedy(use_mounted_cache):
    lines = use_mounted_cache("size=16k")
    assert len(lines) == 3
    for line in lines:
        assert f"{cache_folder()}, is full" in line
        assert "set HARNESS_CACHE" in line


def test_only_training_needs_a_cache_that_can_be_written(use_mounted_cache):
    decoding, preparing, reading = use_mounted_cache("ro")
    assert f"{cache_folder()}, cannot be written" in decoding
    assert "Set HARNESS_CACHE" in decoding
    assert preparing == "done"
    assert reading == "done"
