import pytest

from tests.cluster import lab as labs


@pytest.fixture(scope="session")
def can_make_labs(require):
    require(labs.available(), f"needs Linux namespaces, and the programs {', '.join(labs.PROGRAMS)} (SeaweedFS)")


@pytest.fixture(scope="module")
def lab(tmp_path_factory, can_make_labs):
    with labs.Lab(tmp_path_factory.mktemp("lab")) as made:
        yield made
