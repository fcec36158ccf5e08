from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.bucket import BucketPath
from harness.errors import HarnessError
from harness.files import atomic, location, require_replaceable


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "file") as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_only_an_earlier_output_may_be_replaced(tmp_path):
    def is_note(path):
        return path.read_text().startswith("note:")

    (tmp_path / "earlier").write_text("note: old")
    (tmp_path / "theirs").write_text("a thesis")
    require_replaceable(tmp_path / "new", "a note", is_note)
    require_replaceable(tmp_path / "earlier", "a note", is_note)
    with pytest.raises(HarnessError, match="theirs exists and is not a note"):
        require_replaceable(tmp_path / "theirs", "a note", is_note)
    with pytest.raises(HarnessError, match="is a folder"):
        require_replaceable(tmp_path, "a note", is_note)


@pytest.mark.parametrize("typed", ["s3://b/a/c", "s3://b/a/c/", "S3://b//a/c", Path("s3://b/a/c")])
def test_a_bucket_as_people_type_it(typed):
    assert location(typed) == BucketPath("b/a/c")


@pytest.mark.parametrize(
    "typed", ["gs://b/a", "https://b/a", "s3://", "s3://b", "s3://b/../c", "s3://key:secret@b/a", "", []]
)
def test_what_is_neither_path_nor_folder_in_a_bucket_is_refused(typed):
    with pytest.raises(ValueError, match="s3://"):
        location(typed)


@given(st.text(min_size=1), st.sampled_from(["", "/", "s3://bucket/"]))
def test_a_location_survives_being_written_down(text, start):
    try:
        found = location(start + text)
    except ValueError:
        return
    assert location(str(found)) == found
