import pytest

from harness.errors import HarnessError
from harness.layouts import LAYOUTS, find_layout


@pytest.mark.parametrize(
    ("typed", "joints", "pairs"),
    [
        ("NTU", 25, 10), ("sbu", 15, 6), ("NW-UCLA", 20, 8), ("COCO-17", 17, 8), ("OpenPose-18", 18, 8),
        ("BODY_25", 25, 11), ("mediapipe pose", 33, 16), ("mediapipe_hand", 21, 0),
    ],
)  # fmt: skip
def test_built_in_layouts(typed, joints, pairs):
    layout = find_layout(typed)
    assert (len(layout.joints), len(layout.pairs()), layout in LAYOUTS.values()) == (joints, pairs, True)
    assert sorted(layout.mirrored()) == list(range(joints))


def test_a_file_gives_any_tree(tmp_path):
    (tmp_path / "dog.yaml").write_text(
        "\ufeffup: z\r\njoints: {tail: spine, spine: null, LeftPaw: spine, RightPaw: spine}"
    )
    layout = find_layout(str(tmp_path / "dog.yaml"))
    assert (layout.parents(), layout.mirrored(), layout.centre) == ([1, 1, 1, 1], [0, 1, 3, 2], "spine")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("joints: {hip: null, knee: foot, foot: knee}", "cycle: knee > foot > knee"),
        ("joints: {hip: null, knee: hips}", "'hips', the parent of 'knee', is not one of the joints"),
        ("joints: {hip: null, knee: null}", "no parent: hip, knee"),
        ("joints: {hip: null, knee: hip, knee: hip}", "duplicate key"),
        ("joints: {hip: null, knee: hip}\nmirror: [[knee, elbow]]", "'elbow' is not one of the joints"),
        ("- hip", "each with its parent"),
    ],
)
def test_a_bad_layout_names_the_joint(text, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(HarnessError, match=message):
        find_layout(str(tmp_path / "bad.yaml"))
