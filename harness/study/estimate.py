"""How long the pending trainings of a study will take, given how fast each one runs."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from harness.config import Recipe
from harness.study.plan import Key
from harness.study.resources import Machine, Request, side_by_side, waves
from harness.study.state import State
from harness.study.workload import Workload, workload


class Pace(NamedTuple):
    """Seconds for each clip."""

    train: float
    evaluate: float


class Estimate(NamedTuple):
    trainings: dict[Key, float]  # hours
    hours: float  # until the last one ends


def estimate(
    state: State,
    machine: Machine,
    requests: dict[Key, Request],
    measure: Callable[[Recipe, Workload, Request], Pace],
    serial: bool,
) -> Estimate:
    paces: dict[object, Pace] = {}
    hours: dict[Key, float] = {}
    for key, request in requests.items():
        recipe, work = state.plan.trainings[key][0].recipe, workload(state, key)
        train = recipe.train
        model = recipe.model.model_copy(update={"drop_path": 0})
        alike = (model, key.benchmark.dataset, recipe.data.frames, train.batch_size, train.precision, request)
        pace = paces[alike] = paces.get(alike) or measure(recipe, work, request)
        trained = train.steps_per_epoch(work.train) * min(work.train, train.batch_size * train.accumulate)
        evaluations = sum(train.evaluates(epoch + 1, state.plan.study.evaluate_every) for epoch in range(train.epochs))
        evaluated = evaluations * len(state.plan.decays(key)) * work.evaluated
        hours[key] = (train.epochs * trained * pace.train + evaluated * pace.evaluate) / 3600
    total = sum(
        finish_time([hours[key] for key in wave], 1 if serial else side_by_side(requests[wave[0]], machine))
        for wave in waves(state)
    )
    return Estimate(hours, total)


def finish_time(durations: list[float], lanes: int) -> float:
    """Each starts, in order, in the first lane that is free."""
    free_at = [0.0] * lanes
    for duration in durations:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)
