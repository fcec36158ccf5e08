from dataclasses import replace

import pytest

from harness.errors import HarnessError
from harness.tune.access import offering


def test_a_node_needs_the_same_code_and_this_launchs_own_output(tmp_path, store):
    with offering(tmp_path / "out") as earlier:
        pass
    with offering(tmp_path / "out") as access:
        replace(access, stores=[store.folder]).require()
        for other, message in [
            (earlier, "cannot see the output"),
            (replace(access, stores=[tmp_path]), "cannot see the store"),
            (replace(access, code="other"), "other training code"),
        ]:
            with pytest.raises(HarnessError, match=message):
                other.require()
    assert list((tmp_path / "out").iterdir()) == []


def test_a_users_files_in_the_folder_of_the_tokens_stay(tmp_path):
    (tmp_path / ".launch").mkdir()
    (tmp_path / ".launch/debug.json").touch()
    with offering(tmp_path) as access:
        access.require()
    assert [path.name for path in (tmp_path / ".launch").iterdir()] == ["debug.json"]
