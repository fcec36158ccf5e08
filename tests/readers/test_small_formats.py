"""SBU, NW-UCLA and PKU-MMD, on files written here."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data.prepare import Source, prepare
from harness.errors import Damaged, HarnessError
from harness.readers import READERS
from harness.readers.table import read_table
from tests.helpers import clips_of, person


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def read(format, tmp_path):
    return prepare(Source(format, str(tmp_path / "raw")), tmp_path / "store")


@given(
    rows=st.lists(st.lists(st.floats(-9, 9), min_size=3, max_size=3), min_size=1, max_size=5),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    delimiter=st.sampled_from([",", ", ", " ", "\t"]),
    start=st.sampled_from(["", "\ufeff"]),
)
def test_tables_as_people_save_them(tmp_path_factory, rows, newline, delimiter, start):
    path = tmp_path_factory.getbasetemp() / "table.txt"
    write(path, start + newline.join(delimiter.join(map(repr, row)) for row in rows))
    assert read_table(path, 3, delimiter.strip() or None, limit=10)[0].tolist() == rows


@pytest.mark.parametrize(("row", "cause"), [("1,2", "found 2"), ("1,x,3", "'x'"), ("1,inf,3", "out of range")])
def test_a_damaged_table_is_named_with_its_line(tmp_path, row, cause):
    write(tmp_path / "table.txt", f"1,2,3\n\n{row}\n4,5,6\n")
    with pytest.raises(Damaged, match=rf"table\.txt, line 3: .*{cause}"):
        read_table(tmp_path / "table.txt", 3, ",", limit=10)


def test_sbu_is_converted_so_that_y_points_up(tmp_path):
    write(tmp_path / "raw/s01s02/03/001/skeleton_pos.txt", "2001," + ",".join(["0.25,0.25,2"] * 30) + "\r\n")
    store = read("sbu", tmp_path)
    np.testing.assert_allclose(clips_of(store)["s01s02_03_001"][1, 0, 4], [0.64, 0.48, 2.56], rtol=1e-6)
    assert (store.column("action")[0], store.counts("fold1"), store.counts("fold2")) == (
        "kicking",
        (0, 1),
        (1, 0),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"label": 1,\n"skeletons": [[', "line 2"),
        ('{"label": 11, "skeletons": []}', "label"),
        (json.dumps({"label": 1, "skeletons": person(1)[:, :19].tolist()}), "skeletons.0"),
        (json.dumps({"label": 1, "skeletons": (1e9 * person(1)[:, :20]).tolist()}), "out of range"),
    ],
)
def test_damaged_ucla(tmp_path, text, cause):
    write(tmp_path / "raw/a01_s01_e00_v01.json", text)
    with pytest.raises(HarnessError, match=rf"a01_s01_e00_v01\.json: .*{cause}"):
        read("ucla", tmp_path)


def test_pku_mmd_cuts(tmp_path):
    frames = np.zeros((12, 2, 25, 3), np.float32)
    frames[:8, 1] = person(8)  # alone, and in the second slot
    frames[3] = 0
    write(tmp_path / "raw/Data/0002-L.txt", "\n".join(" ".join(map(str, frame.ravel())) for frame in frames))
    write(tmp_path / "raw/Label/0002-L.txt", "4,9,12,2\n51,1,5,0\n2,7,6,2\n3,10,99,1\n")
    write(tmp_path / "raw/Label/0003-L.txt", "1,1,2,2\n")
    write(tmp_path / "raw/cross-subject.txt", "Training videos: \n0002-L, \nValidataion videos: \n0003-L, \n")
    write(tmp_path / "raw/cross-view.txt", "Training videos:\n0003-L,\nValidation videos:\n0002-L,")
    store = read("pku-mmd", tmp_path)
    [clip] = clips_of(store).values()
    np.testing.assert_array_equal(clip[0], frames[[1, 2, 4], 1])
    assert (store.column("label")[0], store.counts("xsub"), store.counts("xview")) == (50, (1, 0), (0, 1))
    kinds = sorted(entry.kind for entry in store.manifest.skipped)
    assert kinds == ["empty", "missing", "uncuttable", "uncuttable"]
    write(tmp_path / "raw/Label/0002-L.txt", "")
    with pytest.raises(HarnessError, match=r"Label/0002-L\.txt: the file is empty"):
        read("pku-mmd", tmp_path)
    write(tmp_path / "raw/cross-view.txt", "Training videos:\n0003-L,\nValidation videos:\n00")
    with pytest.raises(HarnessError, match="lists 0002-L for neither"):
        read("pku-mmd", tmp_path)


@pytest.mark.parametrize(
    "format", [name for name, reader in READERS.items() if reader.reads_files and reader.is_benchmark]
)
@pytest.mark.parametrize("exists", [True, False])
def test_a_missing_dataset_says_where_to_get_it(format, exists, tmp_path):
    if exists:
        write(tmp_path / "raw/unrelated.txt", "hello")
    with pytest.raises(HarnessError, match=r"Get .* from .*https://"):
        read(format, tmp_path)
    assert not (tmp_path / "store").exists()
