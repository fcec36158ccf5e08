import pytest

from tests.helpers import TINY, launch_json, write_study


@pytest.fixture(scope="package")
def output(tmp_path_factory, store):
    """Of a study with two fused streams."""
    recipe = TINY | {"train": TINY["train"] | {"epochs": 3, "batch_size": 8, "precision": "fp32"}}
    experiments = {"main": {"grid": {"data.stream": ["joint", "bone_vel"]}, "fuse": True}}
    study = write_study(tmp_path_factory.mktemp("fused"), store, recipe=recipe, experiments=experiments)
    launch_json(study)
    return study.parent / "out"
