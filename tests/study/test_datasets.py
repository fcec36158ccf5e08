import shutil

import pytest

from harness.data.store import Store
from harness.errors import HarnessError
from harness.study.datasets import locate
from harness.study.spec import load_study
from tests.helpers import write_ntu, write_study


def find(tmp_path, source, **more):
    datasets = {"toy": {"format": "ntu60", "source": str(tmp_path / source)} | more}
    return locate(load_study(write_study(tmp_path, datasets=datasets)), "toy")


def test_raw_files_may_go_once_prepared_but_a_typo_is_not_papered_over(tmp_path):
    write_ntu(tmp_path / "raw", "S001C001P001R001A001")
    assert find(tmp_path, "raw").store is None
    fingerprint = find(tmp_path, "raw").prepared().manifest.fingerprint
    shutil.rmtree(tmp_path / "raw")
    assert find(tmp_path, "raw").store.manifest.fingerprint == fingerprint
    with pytest.raises(HarnessError, match="does not exist"):
        find(tmp_path, "row")


def test_a_named_store_is_not_overwritten_from_another_source(tmp_path, store):
    write_ntu(tmp_path / "raw", "S001C001P001R001A001")
    with pytest.raises(HarnessError, match="was prepared from"):
        find(tmp_path, "raw", store=str(store.folder))
    with pytest.raises(HarnessError, match="as synthetic"):  # nor used in place of a source that is missing
        find(tmp_path, "typo", store=str(store.folder))


def test_a_project_may_move_without_its_raw_files(tmp_path, monkeypatch):
    write_ntu(tmp_path / "here/raw", "S001C001P001R001A001")
    study = write_study(tmp_path, datasets={"toy": {"format": "ntu60", "source": "raw"}}, output="out")
    monkeypatch.chdir(tmp_path / "here")
    locate(load_study(study), "toy").prepared()
    (tmp_path / "here/raw/S001C001P001R001A001.skeleton").unlink()
    monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "there"))
    assert len(locate(load_study(study), "toy").store.index) == 1


def test_a_study_that_changes_its_source_keeps_the_earlier_store(tmp_path):
    write_ntu(tmp_path / "raw", "S001C001P001R001A001")
    write_ntu(tmp_path / "other", "S001C001P001R001A002")
    first = find(tmp_path, "raw").prepared().manifest
    shutil.rmtree(tmp_path / "raw")
    assert find(tmp_path, "other").prepared().column("id").tolist() == ["S001C001P001R001A002"]
    [kept] = (tmp_path / "out/replaced").iterdir()
    assert Store(kept).manifest == first
