import shutil

import pytest

from tests.helpers import launch_json, write_study

FUSED = {"streams": {"grid": {"data.stream": ["joint", "bone_vel"]}, "fuse": True}}


@pytest.fixture(scope="session")
def launched_once(tmp_path_factory, store):
    folder = tmp_path_factory.mktemp("fused")
    launch_json(write_study(folder, store, experiments=FUSED))
    return folder / "out"


@pytest.fixture
def study(launched_once, tmp_path, store):
    """The file of a finished study that fuses two streams. Its output is `out`, beside it."""
    shutil.copytree(launched_once, tmp_path / "out")
    return write_study(tmp_path, store, experiments=FUSED)
