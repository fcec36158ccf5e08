"""Optuna's tree-structured Parzen estimator, asked for one candidate. It keeps no state of its own."""

import warnings
from collections.abc import Collection, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from harness.study.space import Point, Range, Search, Tried

RANDOM_FIRST = 6  # candidates, before there is enough to learn from


def propose(search: Search, whole: Collection[str], past: Sequence[Tried], seed: int) -> Point:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Optuna's choices must be scalars, and ours can be pairs, so it chooses their position.
    space: dict[str, BaseDistribution] = {
        key: _interval(choices, key in whole)
        if isinstance(choices, Range)
        else CategoricalDistribution(range(len(choices)))
        for key, choices in search.ranges.items()
    }
    listed = {key: choices for key, choices in search.ranges.items() if not isinstance(choices, Range)}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_FIRST, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for settings, status, curve in past:
        # A candidate that diverged counts as stopped at once. Optuna learns nothing from one that it calls failed.
        state = {"running": TrialState.RUNNING, "finished": TrialState.COMPLETE}.get(status, TrialState.PRUNED)
        study.add_trial(
            optuna.trial.create_trial(
                state=state,
                params={key: listed[key].index(value) if key in listed else value for key, value in settings.items()},
                distributions=space,
                value=curve[max(curve)] if status == "finished" else None,
                intermediate_values=curve,
            )
        )
    return {
        key: listed[key][value] if key in listed else search.ranges[key].tidy(value, key in whole)
        for key, value in study.ask(space).params.items()
    }


def _interval(bounds: Range, whole: bool) -> BaseDistribution:
    if whole:
        return IntDistribution(int(bounds.low), int(bounds.high), log=bounds.log)
    return FloatDistribution(bounds.low, bounds.high, log=bounds.log)
