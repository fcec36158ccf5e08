import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.study.plan import make_plan
from harness.study.spec import Study, load_study
from tests.helpers import CONFIGS, TINY

SIZES = {
    "full_grid": (22, 14),
    "demo": (22, 14),
    "sbu": (20, 20),
    "sbu_fold1": (4, 4),
    "sbu_models": (5, 5),
    "sbu_norm": (6, 6),
    "sbu_search": (1, 1),
    "ucla": (4, 4),
    "ucla_search": (1, 1),
    "ucla_norm": (6, 6),
    "ucla_grid": (57, 36),
    "paper": (69, 58),
}
AXES = {
    "train.ema": [0, 0.9, 0.99],
    "train.seed": [0, 1],
    "model.drop_path": [0, 0.1],
    "data.stream": ["joint", "bone"],
    "data.split": ["xsub", "xview"],
}


def plan(name, *overrides):
    return make_plan(load_study(CONFIGS / f"{name}.yaml", overrides))


@pytest.mark.parametrize("name", [path.stem for path in CONFIGS.glob("*.yaml")])
def test_shipped_configs(name):
    assert (len(plan(name).cells), len(plan(name).trainings)) == SIZES[name]


def test_the_full_model_is_trained_once_for_eight_cells():
    made = plan("full_grid")
    key = max(made.trainings, key=lambda key: len(made.trainings[key]))
    assert (len(made.trainings[key]), sorted(made.decays(key))) == (8, [0, 0.99, 0.999, 0.9999])
    assert [(key.holdout, key.weighted) for key in made.trainings][:4] == [(0, 0), (1, 0), (2, 0), (None, 1)]


def test_listed_hard_classes_need_no_baselines():
    made = plan("full_grid", "hard_classes=paper")
    assert (len(made.cells), len(made.trainings)) == (19, 11)


def test_selection_on_test_holds_nothing_out():
    assert {key.holdout for key in plan("full_grid", "selection=test").trainings} == {None}


grids = st.fixed_dictionaries(
    {},
    optional={key: st.lists(st.sampled_from(values), min_size=1, unique=True) for key, values in AXES.items()},
)


@given(st.lists(grids, min_size=1, max_size=3))
def test_cells_share_a_training_exactly_when_only_their_decay_differs(grids):
    study = Study(
        output="out",
        datasets={"toy": {"format": "synthetic"}},
        recipe=TINY,
        variants={"baseline": {}},
        hard_classes={},
        experiments={str(index): {"grid": grid} for index, grid in enumerate(grids)},
    )
    made = make_plan(study)
    reported = [cell for cell in made.cells if cell.key.weighted]
    baselines = 3 * len({cell.recipe.data.split for cell in reported})
    assert len(made.cells) == baselines + sum(math.prod(map(len, grid.values())) for grid in grids)
    assert len(made.trainings) == baselines + len({cell.recipe.changed({"train.ema": 0}) for cell in reported})
    for cell in made.cells:
        assert cell.recipe.train.ema in made.decays(cell.key)
        assert all(cell.recipe.flat()[key] == value for key, value in cell.point.items() if key != "variant")


def test_an_override_narrows_a_setting_that_every_grid_varies():
    assert {cell.recipe.data.split for cell in plan("sbu", "data.split=fold2").cells} == {"fold2"}
    assert [cell.recipe.data.stream for cell in plan("sbu_fold1", "data.stream=joint").cells] == ["joint"]
    assert len(plan("full_grid", "data.stream=joint").cells) == 22  # other grids follow the recipe


def test_without_a_baseline_variant_the_recipe_is_the_baseline():
    assert [cell.recipe.train.seed for cell in plan("ucla", "hard_classes={}").cells] == [0, 1, 2, 0, 0, 0, 0]
