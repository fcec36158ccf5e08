import shutil

import numpy as np
import pytest

from harness.data.cache import Decoded
from harness.errors import HarnessError
from harness.machine import cache_folder
from tests.helpers import decoded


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
