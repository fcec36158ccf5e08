import pytest

from harness.errors import HarnessError
from harness.files import atomic
from harness.locks import sole_writer


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "file") as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_folder_has_one_writer(tmp_path):
    with sole_writer(tmp_path), pytest.raises(HarnessError, match="Another process"), sole_writer(tmp_path):
        pass
    with sole_writer(tmp_path):
        assert tmp_path.exists()
