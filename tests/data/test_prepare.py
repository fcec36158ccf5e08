import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.data import store as storing
from harness.data import workers
from harness.data.prepare import Source, prepare
from harness.data.store import FILE, Store
from harness.errors import HarnessError
from tests.helpers import write_ntu


@pytest.fixture
def raw(tmp_path):
    for action in range(1, 8):
        write_ntu(tmp_path / "raw", f"S001C001P001R001A{action:03}", seed=action)
    return tmp_path / "raw"


def run(raw, name="store", **options):
    return prepare(Source("ntu60", str(raw), **options), raw.with_name(name))


def damage(raw):
    path = raw / "S001C001P001R001A005.skeleton"
    path.write_text("\n".join(path.read_text().splitlines()[:20]) + "\n")


def test_a_store_is_plain_parquet(raw):
    row = pq.read_table(run(raw).folder).to_pylist()[1]
    assert len(row.pop("points")) == 3 * 25 * 3
    assert row == {
        "id": "S001C001P001R001A002",
        "label": 1,
        "action": "eat meal/snack",
        "subject": "P001",
        "camera": "C001",
        "recording": "S001P001R001A002",
        "split_xsub": "train",
        "split_xview": "test",
        "bodies": 1,
        "frames": 3,
    }


def test_a_store_is_rebuilt_only_when_its_source_changes(raw):
    first = run(raw)
    written = (first.folder / FILE).stat().st_mtime_ns
    assert (run(raw).folder / FILE).stat().st_mtime_ns == written
    write_ntu(raw, "S001C001P001R001A001", seed=1)
    assert run(raw).manifest.fingerprint == first.manifest.fingerprint  # touched, with the same content
    write_ntu(raw, "S001C001P001R001A001", seed=99)
    assert run(raw).manifest.fingerprint != first.manifest.fingerprint


def test_a_damaged_file_stops_preparation_and_loses_nothing(raw):
    before = run(raw).manifest.fingerprint
    damage(raw)
    for name in ("store", "new"):
        with pytest.raises(HarnessError, match=r"(?s)A005\.skeleton, line 21: .*--skip-bad"):
            run(raw, name)
    assert Store(raw.with_name("store")).manifest.fingerprint == before
    assert not raw.with_name("new").exists()


def test_skipping_has_to_be_asked_for_each_time(raw):
    damage(raw)
    store = run(raw, skip_bad=True)
    assert (len(store.index), [entry.kind for entry in store.manifest.skipped]) == (6, ["damaged"])
    with pytest.raises(HarnessError, match="A005"):
        run(raw)


def test_workers_and_row_groups_change_nothing(raw, monkeypatch):
    alone = run(raw)
    monkeypatch.setattr(workers, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(workers, "CHUNK_PARTS", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(storing, "ROW_GROUP_BYTES", 2000)
    together = run(raw, "parallel")
    assert pq.ParquetFile(together.folder / FILE).num_row_groups > 1
    assert together.manifest.fingerprint == alone.manifest.fingerprint
    assert pq.read_table(together.folder).equals(pq.read_table(alone.folder))


def test_someone_elses_file_is_not_overwritten(raw):
    raw.with_name("store").mkdir()
    pq.write_table(pa.table({"mine": [1]}), raw.with_name("store") / FILE)
    with pytest.raises(HarnessError, match="not written by harness"):
        run(raw)
    assert pq.read_table(raw.with_name("store")).column_names == ["mine"]


def test_a_store_from_a_later_release_is_refused(raw, monkeypatch):
    folder = run(raw).folder
    monkeypatch.setattr(storing, "VERSION", 0)
    with pytest.raises(HarnessError, match="Upgrade"):
        Store(folder)


def test_a_store_of_another_format_is_not_replaced(raw):
    with pytest.raises(HarnessError, match="is a store of ntu60 data"):
        prepare(Source("synthetic", "default"), run(raw).folder)


def test_a_store_of_another_source_is_not_replaced(raw, tmp_path):
    before = (run(raw).folder / FILE).read_bytes()
    write_ntu(tmp_path / "other", "S001C001P001R001A001")
    with pytest.raises(HarnessError, match=f"is a store of ntu60 data from {raw}"):
        run(tmp_path / "other")
    assert (tmp_path / "store" / FILE).read_bytes() == before


def test_the_same_relative_path_in_another_project_is_another_source(tmp_path, monkeypatch):
    source = Source("ntu60", "raw")
    write_ntu(tmp_path / "first/raw", "S001C001P001R001A001")
    monkeypatch.chdir(tmp_path / "first")
    prepare(source, tmp_path / "shared")
    prepare(source, Path("own"))

    monkeypatch.chdir(shutil.copytree(tmp_path / "first", tmp_path / "second"))
    write_ntu(tmp_path / "second/raw", "S001C001P001R001A002")
    assert len(prepare(source, Path("own")).index) == 2
    with pytest.raises(HarnessError, match="is a store of"):
        prepare(source, tmp_path / "shared")


def test_a_list_that_excludes_nothing_is_pointed_out(raw, capsys):
    (raw / "list").write_text("S001C001P001R001A001, S001C001P001R001A002")
    assert len(run(raw, exclude=raw / "list").index) == 7
    assert "names none of the clips" in capsys.readouterr().err


def test_a_broken_link_is_a_damaged_file(raw):
    (raw / "S001C001P001R001A009.skeleton").symlink_to("nowhere")
    assert [entry.kind for entry in run(raw, skip_bad=True).manifest.skipped] == ["damaged"]
