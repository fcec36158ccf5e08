import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.study.plan import make_plan
from harness.study.space import Search, Tried
from harness.study.spec import load_study
from tests.helpers import CONFIGS, recipe, write_study

RANGES = {
    "train.lr": {"low": 0.00123456, "high": 0.3, "log": True},
    "model.drop_path": {"low": 0, "high": 0.3},
    "data.frames": {"low": 4, "high": 6},
    "augment.scale": [[0.9, 1.1], [0.8, 1.2]],
    "model.mja": [True, False],
}


def draws(search, score=lambda settings: 50):
    past = []
    for _ in range(search.size(recipe())):
        settings = search.draw(recipe(), past)
        past.append(Tried(settings, "finished", {1: score(settings)}))
    return [entry.settings for entry in past]


@given(st.sets(st.sampled_from(sorted(RANGES)), min_size=1), st.integers(0, 99), st.sampled_from(["random", "optuna"]))
def test_candidates_are_valid_distinct_and_repeatable(keys, seed, algorithm):
    search = Search(ranges={key: RANGES[key] for key in keys}, samples=8, seed=seed, algorithm=algorithm)
    drawn = draws(search)
    assert len(set(map(repr, drawn))) == len(drawn) == search.size(recipe())
    assert drawn[:7] == draws(search.model_copy(update={"samples": 7}))[:7]
    for settings in drawn:
        flat = recipe().changed(settings).flat()
        for key, value in settings.items():
            given = RANGES[key]
            assert flat[key] == value
            assert value in given if isinstance(given, list) else given["low"] <= value <= given["high"]


def test_a_log_range_is_even_in_the_exponent():
    drawn = draws(Search(ranges={"train.lr": {"low": 1e-4, "high": 1, "log": True}}, samples=200))
    assert 0.005 < statistics.median(settings["train.lr"] for settings in drawn) < 0.02


def test_optuna_closes_in_on_what_scores_well():
    def distance(settings):
        return abs(settings["model.drop_path"] - 0.7)

    search = Search(ranges={"model.drop_path": {"low": 0, "high": 0.9}}, samples=30, algorithm="optuna")
    assert (
        statistics.median(map(distance, draws(search, lambda settings: -distance(settings))[-12:])) < 0.15
    )  # at random, 0.25


def test_the_share_that_asha_is_expected_to_spend():
    assert Search(ranges=RANGES).expected_share() == 0.25 + 0.25 / 2 + 0.5 / 4
    assert Search(ranges=RANGES, grace=1).expected_share() == 1


def test_streams_and_seeds_share_a_search_while_splits_and_variants_do_not(tmp_path):
    grid = {
        "data.stream": ["joint", "bone"],
        "train.seed": [0, 1],
        "data.split": ["xsub", "xview"],
        "model.mcr": [True, False],
    }
    study = write_study(tmp_path, experiments={"tuned": {"grid": grid, "search": {"ranges": RANGES}}})
    plan = make_plan(load_study(study))
    assert (len(plan.cells), len(plan.searches)) == (16, 4)
    assert {(cell.recipe.data.stream, cell.recipe.train.seed) for cell in plan.searches.values()} == {("joint", 0)}


def test_ranges_can_be_nested_and_overridden():
    at = "experiments.tuned.search.ranges"
    overrides = [
        f"{at}.train.lr.high=0.1",
        f"{at}.data.frames=[8, 16]",
        f"{at}={{train: {{epochs: {{low: 1, high: 3}}}}}}",
    ]
    ranges = load_study(CONFIGS / "ucla_search.yaml", overrides).experiments["tuned"].search.ranges
    assert (ranges["train.lr"].low, ranges["train.lr"].high) == (0.002, 0.1)
    assert (ranges["data.frames"], ranges["train.epochs"].high) == ([8, 16], 3)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"train.lrr": [1]}, "Did you mean 'train.lr'"),
        ({"train.lr": {"low": 1, "high": 0.1}}, "train.lr: `low` must be below"),
        ({"train.lr": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"train.lr": {"min": 0.1, "max": 1}}, "unknown key 'min'"),
        ({"model.drop_path": {"low": 0, "high": 1}}, "model.drop_path: should be less than 1"),
        ({"train.epochs": {"low": 1.5, "high": 3}}, "train.epochs"),
        ({"model.width": {"low": 8, "high": 32}}, "List its values"),
        ({"model.norm": ["batch", "layer"]}, "model.norm"),
        ({"train.seed": [0, 1]}, "only luck"),
        ({"data.split": ["xsub"]}, "cannot be searched"),
        ({"model.mja": [True]}, "both searched and in the grid"),
        ({}, "at least 1"),
    ],
)
def test_a_range_that_cannot_work_is_refused_by_name(tmp_path, ranges, message):
    study = write_study(tmp_path, experiments={"tuned": {"grid": {"model.mja": True}, "search": {"ranges": ranges}}})
    with pytest.raises(HarnessError, match=message):
        make_plan(load_study(study))
