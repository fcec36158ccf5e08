import shutil
import zipfile

import numpy as np
import pytest

from harness.data.prepare import Source, prepare
from harness.errors import HarnessError
from harness.readers.ntu import TRAINING_SUBJECTS
from tests.helpers import clips_of, ntu_text, person, write_ntu

NAMES = ["S001C001P001R001A001", "S002C002P003R001A060", "S003C003P038R002A010", "S018C001P045R001A061"]


@pytest.fixture
def raw(tmp_path):
    for seed, name in enumerate(NAMES):
        write_ntu(tmp_path / "raw" / "nturgb+d_skeletons", name, seed=seed)
    return tmp_path / "raw"


def read(source, format="ntu120", **options):
    return prepare(Source(format, str(source), **options), source.with_name(f"{source.name}-{format}"))


def test_all_four_splits(raw):
    sides = {
        (format, split): "".join("T" if side == "train" else "-" for side in store.column(f"split_{split}"))
        for format in ("ntu60", "ntu120")
        for store in [read(raw, format)]
        for split in store.manifest.splits
    }
    assert sides == {
        ("ntu60", "xsub"): "T-T",
        ("ntu60", "xview"): "-TT",
        ("ntu120", "xsub"): "T-TT",
        ("ntu120", "xset"): "-T-T",
    }
    assert (len(TRAINING_SUBJECTS), sum(subject <= 40 for subject in TRAINING_SUBJECTS)) == (53, 20)


def test_zips_and_clutter_give_the_same_store(raw, tmp_path):
    expected = read(raw).manifest.fingerprint
    files = sorted(raw.rglob("*.skeleton"))
    (tmp_path / "zips").mkdir()
    for name, members in (("s001_to_s017.zip", files[:3]), ("s018_to_s032.zip", files[3:])):
        with zipfile.ZipFile(tmp_path / "zips" / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in members:
                archive.write(file, file.relative_to(raw))
                archive.writestr(f"__MACOSX/._{file.name}", "junk")
    assert read(tmp_path / "zips").manifest.fingerprint == expected
    assert len(read(tmp_path / "zips" / "s001_to_s017.zip").index) == 3
    shutil.copytree(tmp_path / "zips", raw, dirs_exist_ok=True)
    for clutter in ("README.txt", "notes.skeleton", "photos.zip", f"._{files[0].name}"):
        (raw / clutter).write_text("unrelated")
    assert read(raw).manifest.fingerprint == expected


def test_a_broken_download_is_named(raw):
    (raw / "nturgbd_skeletons_s001_to_s017.zip").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(HarnessError, match=r"s017\.zip is not a whole zip"):
        read(raw)


def test_empty_frames_go_and_empty_clips_are_listed(raw):
    poses = person(2)
    (raw / "S004C001P001R001A002.skeleton").write_text(ntu_text([{}, {1: poses[0]}, {}, {1: poses[1]}]))
    (raw / "S004C001P001R001A003.skeleton").write_text(ntu_text([{}, {}]))
    store = read(raw)
    np.testing.assert_array_equal(clips_of(store)["S004C001P001R001A002"], poses[None])
    assert store.manifest.skipped == [("S004C001P001R001A003", "empty", "no skeleton")]


def test_the_publishers_lists_are_applied(raw, real_data):
    lists = sorted(real_data("ntu-missing-lists").iterdir())
    (raw / "S001C002P005R002A008.skeleton").write_text("listed, so never opened")
    assert [entry.id for entry in read(raw, exclude=lists[0]).manifest.skipped] == ["S001C002P005R002A008"]
    for path, count in zip(lists, (535, 302), strict=True):
        copy = shutil.copy(path, raw)
        assert sum(name.startswith("S0") for name in Source("ntu120", str(raw)).open().excluded) == count
        (raw / copy).unlink()


def test_real_poses_survive_the_format(real_data, tmp_path):
    clips = clips_of(prepare(Source("pku-mmd", str(real_data("pku-mmd-sample"))), tmp_path / "pku"))
    clip = next(points for points in clips.values() if len(points) == 2 and not np.isnan(points).any())
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / f"{NAMES[0]}.skeleton").write_text(ntu_text([dict(enumerate(f)) for f in clip.swapaxes(0, 1)]))
    found = clips_of(read(tmp_path / "raw"))[NAMES[0]]
    assert np.array_equal(found, clip) or np.array_equal(found, clip[::-1])
