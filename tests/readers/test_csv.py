import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.layouts import COCO
from harness.readers import csv_file
from tests.helpers import clips_of
from tests.own_files import csv_table, made_up_clips, stored, write_csv

CLIPS = made_up_clips()
CLIPS["clip1"][0, 1, 4] = np.nan
TABLE = csv_table(CLIPS)


def changed(row, column, value):
    table = [list(cells) for cells in TABLE]
    table[row][TABLE[0].index(column)] = value
    return table


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return stored("csv", write_csv(tmp_path_factory.mktemp("clean") / "poses.csv", TABLE))


def test_a_clean_file_gives_its_clips(clean):
    np.testing.assert_equal(clips_of(clean), CLIPS)
    assert (clean.manifest.layout.name, clean.manifest.classes, clean.manifest.planar) == (
        "sbu",
        ("café", "wave"),
        False,
    )
    assert clean.counts("default") == (4, 2)


HABITS = {
    "zero-width spaces": lambda t, _: [t[0], [*t[1][:3], t[1][3] + "\u200b", *t[1][4:]], *t[2:]],
    "upper case": lambda t, _: [[name.upper() for name in t[0]], *t[1:]],
    "spaces in names": lambda t, _: [[name.replace("_", " ") for name in t[0]], *t[1:]],
    "unsorted": lambda t, r: [t[0], *r.sample(t[1:], len(t) - 1)],
    "reordered": lambda t, r: (lambda order: [[row[at] for at in order] for row in t])(r.sample(range(49), 49)),
    "decomposed accents": lambda t, _: [[unicodedata.normalize("NFD", cell) for cell in row] for row in t],
    "NaN": lambda t, _: [[cell or "NaN" for cell in row] for row in t],
    "padded": lambda t, _: [[f" {cell} " for cell in row] for row in t],
    "quoted": lambda t, _: [[f'"{cell}"' for cell in row] for row in t],
    "a column of notes": lambda t, _: [[*t[0], "notes"], *([*row, "fine"] for row in t[1:])],
    "a note of two lines": lambda t, _: [[*t[0], "remark"], *([*row, '"a\nb"'] for row in t[1:])],
    "a box": lambda t, _: [[*t[0], "bbox_x", "bbox_y"], *([*row, "1", "2"] for row in t[1:])],
    "header again": lambda t, _: [*t[:9], t[0], *t[9:]],
    "empty rows": lambda t, _: [*t[:5], [""] * len(t[0]), [], *t[5:], []],
    "title": lambda t, _: [["Session 3", *[""] * (len(t[0]) - 1)], [], *t],
}


@settings(max_examples=40)
@given(
    habits=st.sets(st.sampled_from(list(HABITS))),
    marks=st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    block=st.sampled_from([2**11, 2**22]),
)
def test_a_spreadsheets_habits_give_the_same_store(clean, tmp_path_factory, habits, marks, newline, encoding, block):
    table = [[cell.replace(".", marks[1]) for cell in row] for row in TABLE]
    for habit in (habit for name, habit in HABITS.items() if name in habits):
        table = habit(table, random.Random(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_file, "BLOCK_BYTES", block)
        store = stored("csv", write_csv(tmp_path_factory.mktemp("saved") / "a.csv", table, marks[0], newline, encoding))
    assert store.manifest.fingerprint == clean.manifest.fingerprint


def test_a_clip_may_be_spread_over_files(clean, tmp_path):
    write_csv(tmp_path / "raw/a.csv", TABLE[:7])
    write_csv(tmp_path / "raw/b.CSV", [TABLE[0], *TABLE[7:]], ";")
    assert stored("csv", tmp_path / "raw").manifest.fingerprint == clean.manifest.fingerprint


@pytest.mark.parametrize(
    "saved",
    [
        [["video", "frame_idx", "track_id", "action", *(n.replace("left_", "Left") for n in TABLE[0][4:])], *TABLE[1:]],
        [[*TABLE[0][:4], *(f"{axis}{joint}" for joint in range(1, 16) for axis in "xyz")], *TABLE[1:]],
        [TABLE[0], *([*row, ""] for row in TABLE[1:])],
        [*TABLE, ["clip0", "9", "0", "wave"]],
        [[*TABLE[0], "label_id"], *([*row, "7"] for row in TABLE[1:])],
        [TABLE[0], *([*row[:2], str(10 * int(row[1]) + int(row[2])), *row[3:]] for row in TABLE[1:])],
    ],
    ids=["other names", "numbered joints", "trailing commas", "nobody", "two labels", "a new id in each frame"],
)
def test_a_pose_tools_habits_give_the_same_store(clean, saved, tmp_path):
    store = stored("csv", write_csv(tmp_path / "poses.csv", saved), layout="sbu")
    assert store.manifest.fingerprint == clean.manifest.fingerprint


def test_unused_columns_are_named(tmp_path, caplog):
    stored("csv", write_csv(tmp_path / "poses.csv", [[*TABLE[0], "who"], *([*row, "a"] for row in TABLE[1:])]))
    assert "not used: who. There is none for subject." in caplog.text


def test_files_and_folders_stand_in_for_columns(tmp_path):
    for side, label in [("train", "sit"), ("train", "run"), ("test", "run")]:
        write_csv(tmp_path / f"raw/{side}/{label}/a.csv", [row[4:] for row in TABLE[:4]])
    store = stored("csv", tmp_path / "raw")
    assert store.column("action").tolist() == ["run", "run", "sit"]
    assert store.column("split_default").tolist() == ["test", "train", "train"]
    assert store.duplicates_across("default") == [("test/run/a", "train/run/a")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (changed(2, "neck_y", "inf"), "line 3: inf in the column neck_y is out of range"),
        (changed(2, "neck_y", "1e12"), "line 3: 1e+12 in the column neck_y is out of range"),
        (changed(2, "neck_y", "-9999"), "The clip clip0 has a pose that spans"),
        (changed(2, "neck_y", "#REF!"), "line 3: '#REF!' in the column neck_y is no number"),
        (changed(2, "frame", "0"), "line 3: it has the same clip, frame and person as line 2"),
        (changed(2, "frame", "1.5"), "line 3: the frame '1.5' is no whole number"),
        (changed(2, "label", "run"), "line 3: its label is 'run' here, and 'wave' on an earlier row"),
    ],
)
def test_a_bad_clip_is_named_and_refused_or_skipped(table, message, tmp_path):
    path = write_csv(tmp_path / "poses.csv", table)
    with pytest.raises(HarnessError) as refusal:
        stored("csv", path)
    assert message in str(refusal.value)
    store = stored("csv", path, skip_bad=True)
    assert ([entry.id for entry in store.manifest.skipped], len(store.index)) == (["clip0"], 5)


@pytest.mark.parametrize(
    ("table", "saving", "message"),
    [
        (changed(2, "neck_y", "1,234"), {"delimiter": ";"}, "Use one decimal mark"),
        (changed(2, "neck_y", "0,5"), {}, "line 3: it has 50 cells, and the header 49"),
        (TABLE, {"encoding": "cp1252"}, "save it as 'CSV UTF-8'"),
        (TABLE, {"encoding": "utf-16"}, "save it as 'CSV UTF-8'"),
        (TABLE[1:], {}, "no header"),
        (changed(0, "neck_y", "head_y"), {}, "head_y comes twice"),
        (changed(2, "clip", ""), {}, "line 3: its clip is empty"),
        (csv_table(CLIPS, label=lambda n: ("Wave", "wave")[n % 2]), {}, "differ only in case"),
        ([[f"j{n}_{axis}" for n in range(1001) for axis in "xy"]], {}, "1,001 joints, and the limit is 1,000"),
    ],
)
def test_an_unclear_file_gets_its_cause(table, saving, message, tmp_path):
    with pytest.raises(HarnessError, match=message):
        stored("csv", write_csv(tmp_path / "poses.csv", table, **saving))


def test_2d_keeps_its_confidence_and_every_person(tmp_path):
    clips = made_up_clips(joints=17, people=4)
    clips["clip0"][0, 0, 3, 2] = 0
    store = stored("csv", write_csv(tmp_path / "poses.csv", csv_table(clips, COCO, ("x", "y", "score"))))
    clips["clip0"][0, 0, 3] = np.nan
    np.testing.assert_equal(clips_of(store), clips)
    assert (store.task().planar, store.task().bodies) == (True, 4)


def test_another_skeleton_is_refused_naming_both(tmp_path):
    with pytest.raises(HarnessError, match=r"has sbu \(15 joints\), and the layout is ntu \(25 joints\)"):
        stored("csv", write_csv(tmp_path / "poses.csv", TABLE), layout="ntu")


@pytest.mark.parametrize(
    ("column", "values", "tested"),
    [
        ("split", "Train train val train TEST train", [{"clip4"}]),
        ("split", "train train val train train train", [{"clip2"}]),
        ("subject", "a A b B c C", [{"clip0", "clip1"}, {"clip2", "clip3"}, {"clip4", "clip5"}]),
    ],
)
def test_the_split_is_by_its_column_or_else_by_subject(column, values, tested, tmp_path):
    table = [[*TABLE[0], column], *([*row, values.split()[int(row[0][-1])]] for row in TABLE[1:])]
    store = stored("csv", write_csv(tmp_path / "poses.csv", table))
    assert set(store.column("id")[store.rows("default", "test")]) in tested
