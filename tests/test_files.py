import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.bucket import BucketPath
from harness.errors import HarnessError
from harness.files import atomic, files_in, location, remove_partials, require_replaceable, temporary_folder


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


def test_only_our_own_partial_files_are_removed(tmp_path):
    for name in (".model.safetensors.0123abcd.partial", ".thesis.partial", ".download.mp4.partial"):
        (tmp_path / name).touch()
    remove_partials(tmp_path)
    assert files_in(tmp_path) == [".download.mp4.partial", ".thesis.partial"]


HOLD_A_FOLDER = """
import sys
from harness.files import temporary_folder

with temporary_folder("ray-", sys.argv[1]) as folder:
    print(folder, flush=True)
    input()
"""


def test_a_temporary_folder_is_removed_once_its_process_is_dead(tmp_path):
    (tmp_path / "ray-of-another-program").mkdir()
    command = [sys.executable, "-c", HOLD_A_FOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        held = Path(holder.stdout.readline().strip())
        with temporary_folder("ray-", str(tmp_path)):
            assert held.parent == tmp_path and held.exists()
        holder.kill()
    assert held.exists()
    with temporary_folder("ray-", str(tmp_path)):
        assert not held.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["ray-of-another-program"]
