import numpy as np
import pytest

from harness.cli.stores import describe
from harness.data.prepare import Source, prepare
from harness.readers.pku_mmd import PkuMmd
from tests.helpers import clips_of


@pytest.fixture
def prepared(real_data, tmp_path):
    return lambda format, archive: prepare(Source(format, str(real_data(archive))), tmp_path / "store")


def is_upright(store):
    head, foot = (store.manifest.layout.index(joint) for joint in ("head", "left_foot"))
    return np.nanmedian([clip[0, 0, head, 1] - clip[0, 0, foot, 1] for clip in clips_of(store).values()]) > 0.8


def test_sbu(prepared):
    store = prepared("sbu", "sbu")
    facts = describe(store)
    assert [facts[key] for key in ("clips", "classes", "joints", "frames")] == [282, 8, 15, 6822]
    assert (facts["shortest"], facts["longest"], facts["skipped"]) == (10, 46, [])
    assert [(s["train"], s["test"]) for s in facts["splits"].values()] == [(282 - n, n) for n in (55, 52, 56, 54, 65)]
    assert is_upright(store)


def test_ucla(prepared):
    store = prepared("ucla", "nw-ucla")
    facts = describe(store)
    assert [facts[key] for key in ("clips", "classes", "joints", "shortest", "longest")] == [
        1484,
        10,
        20,
        1,
        201,
    ]
    assert facts["splits"] == {"xview": {"train": 1020, "test": 464}}
    assert (store.column("frames") == 1).sum() == 2
    assert set(store.column("label")[np.char.startswith(store.column("id").astype(str), "a12")]) == {9}
    assert is_upright(store)


def test_pku_mmd_sample(prepared):
    store = prepared("pku-mmd", "pku-mmd-sample")
    facts = describe(store)
    assert [facts[key] for key in ("clips", "classes", "joints", "skipped")] == [75, 51, 25, []]
    assert len(facts["missing"]) == 1076 - 6
    assert is_upright(store)


def test_pku_mmd_labels_and_splits(real_data):
    reader = PkuMmd(str(real_data("pku-mmd-sample")))
    cuts = {video: reader._read_labels(part.path) for video, part in reader.labels.items()}
    for split, rows in (("xsub", (18_841, 2_704)), ("xview", (14_357, 7_188))):
        sides = [
            [c for video in cuts if reader.in_train[split][video] == s for c in cuts[video]] for s in (True, False)
        ]
        assert tuple(map(len, sides)) == rows
        assert tuple(sum(start < end for start, end, _ in side) for side in sides) == PkuMmd.splits[split]
