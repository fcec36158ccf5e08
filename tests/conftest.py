import os
import tarfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from harness.data.prepare import Source, prepare
from harness.ops.backends import switched

SHARED = Path(os.environ.get("HARNESS_TEST_DATA", Path(__file__).parents[2] / "shared"))

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def same_threads():
    """A serial launch sets them."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def triton_device():
    """The device on which operators run as Triton kernels: a GPU, or else the CPU through Triton's interpreter."""
    pytest.importorskip("triton")
    with switched(triton_everywhere=True):
        yield "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def require():
    """Skips a test that lacks something, or fails it where nothing may be skipped."""

    def check(available, reason):
        if not available:
            (pytest.fail if os.environ.get("HARNESS_TEST_EVERYTHING") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def shared(require):
    def find(relative):
        require((SHARED / relative).exists(), f"needs {relative}, which may not be redistributed, in {SHARED}")
        return SHARED / relative

    return find


@pytest.fixture(scope="session")
def real_data(shared, tmp_path_factory):
    def unpack(name):
        folder = tmp_path_factory.getbasetemp() / "real" / name
        if not folder.exists():
            with tarfile.open(shared(f"data/{name}.tar.xz")) as archive:
                archive.extractall(folder, filter="data")
        return folder

    return unpack


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """144 synthetic clips: 96 train and 48 test in xsub."""
    return prepare(Source("synthetic", "subjects=6"), tmp_path_factory.mktemp("store"))
