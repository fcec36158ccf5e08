"""How long the pending trainings of a study will take, given how fast each one runs."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from harness.config import Recipe
from harness.study.contest import FINALISTS
from harness.study.plan import Key
from harness.study.resources import Allocation, Request
from harness.study.workload import Workload, workload


class Pace(NamedTuple):
    """Seconds for each clip."""

    train: float
    evaluate: float


class Estimate(NamedTuple):
    trainings: dict[Key, float]  # hours
    hours: float  # until the last one ends


def estimate(allocation: Allocation, measure: Callable[[Recipe, Workload, Request], Pace]) -> Estimate:
    """A search's candidates, and its winner, are taken to cost what the recipe itself does."""
    state, paces = allocation.state, dict[object, Pace]()

    def cost(key: Key, candidate: bool = False) -> tuple[float, Request]:
        recipe, work = state.plan.trainings[key][0].recipe, workload(state, key)
        train, request = recipe.train, allocation.request(key, recipe, candidate)
        model = recipe.model.model_copy(update={"drop_path": 0})
        alike = (model, key.benchmark.dataset, recipe.data.frames, train.batch_size, train.precision, request)
        pace = paces[alike] = paces.get(alike) or measure(recipe, work, request)
        trained = train.steps_per_epoch(work.train) * min(work.train, train.batch_size * train.accumulate)
        evaluations = sum(train.evaluates(epoch + 1, state.plan.study.evaluate_every) for epoch in range(train.epochs))
        evaluated = evaluations * len(state.plan.decays(key)) * work.evaluated
        return (train.epochs * trained * pace.train + evaluated * pace.evaluate) / 3600, request

    costs = {key: cost(key) for key in allocation.first + allocation.later}
    first = [costs[key] for key in allocation.first]
    for search, cell in state.plan.searches.items():
        if state.awaits_search(cell.key):
            contest, settings = state.contests.get(search), state.plan.search(cell)
            left = contest.undrawn + len(contest.open_entries()) if contest else settings.samples
            hours, request = cost(cell.key, candidate=True)
            first += [(hours * settings.expected_share(), request)] * left
            first += [(hours, request)] * (FINALISTS * (len(contest.folds) - 1) if contest else 0)
    waves = [wave for wave in (first, [costs[key] for key in allocation.later]) if wave]
    total = sum(finish_time([hours for hours, _ in wave], allocation.lanes(wave[0][1])) for wave in waves)
    return Estimate({key: hours for key, (hours, _) in costs.items()}, total)


def finish_time(durations: list[float], lanes: int) -> float:
    """Each starts, in order, in the first lane that is free."""
    free_at = [0.0] * lanes
    for duration in durations:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)
