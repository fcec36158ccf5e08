"""What a search may try, and the drawing of its candidates. Each draw follows from the seed and the past."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from harness.config import Recipe, Seed, Settings, describe
from harness.errors import suggest
from harness.study.values import Values

DIGITS = 3  # significant ones in a drawn number, so that a winner can be typed into a study
REDRAWS = 1000  # in search of a candidate that has not been tried
FIXED = {
    "data.dataset": "a search is run for each dataset",
    "data.split": "a search is run for each split",
    "data.stream": "streams are fused, not chosen",
    "train.seed": "the best seed is only luck",
}

Point = dict[str, Any]


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.log and self.low <= 0:
            raise ValueError("with `log`, `low` must be above 0")
        return self

    def at(self, share: float, whole: bool) -> float:
        low, high = (self.low, self.high + 1) if whole else (self.low, self.high)
        return self.tidy(low * (high / low) ** share if self.log else low + (high - low) * share, whole)

    def tidy(self, value: float, whole: bool) -> float:
        tidied = min(self.high, max(self.low, math.floor(value) if whole else float(f"{value:.{DIGITS}g}")))
        return int(tidied) if whole else tidied


class Tried(NamedTuple):
    settings: Point
    status: Literal["running", "stopped", "finished", "failed"]
    curve: dict[int, float]  # held-out top-1 by epoch


class Search(Settings):
    ranges: dict[str, Any] = Field(min_length=1)  # each a Range, or a list of values
    samples: int = Field(default=16, ge=1, le=10_000)
    algorithm: Literal["random", "optuna"] = "random"
    parallel: int = Field(default=4, ge=1)  # Optuna's candidates at once; it learns only from those that have ended
    grace: float = Field(default=0.25, gt=0, le=1)  # the share of its epochs that every candidate gets
    reduction: int = Field(default=2, ge=2)  # one in this many goes on, each time that ASHA compares them
    seed: Seed = 0

    @field_validator("ranges")
    @classmethod
    def _parse(cls, ranges: dict[str, Any]) -> dict[str, Any]:
        parsed = {}
        for key, given in sorted(ranges.items()):
            if key in FIXED:
                raise ValueError(f"{key} cannot be searched: {FIXED[key]}. Put it in `grid`")
            try:
                parsed[key] = TypeAdapter[Any](Range if isinstance(given, dict) else Values).validate_python(given)
            except ValidationError as error:
                raise ValueError(f"{key}: {describe(error)}") from None
        return parsed

    def require_valid(self, recipe: Recipe) -> None:
        for key, choices in self.ranges.items():
            if key not in (flat := recipe.flat()):
                raise ValueError(f"unknown key '{key}'. {suggest(key, flat)}")
            values = choices
            if isinstance(choices, Range):
                if type(flat[key]) not in (int, float) or key == "model.width":
                    raise ValueError(f"{key} does not take a range. List its values")
                values = [choices.low, choices.high]
            for value in values:
                recipe.changed({key: value})

    def corner(self) -> Point:
        """The first value of every range."""
        return {key: given.low if isinstance(given, Range) else given[0] for key, given in self.ranges.items()}

    def size(self, recipe: Recipe) -> int:
        """`samples`, unless there are fewer candidates than that."""
        whole = _whole_numbers(recipe)
        counts = (
            len(choices) if isinstance(choices, list) else choices.high - choices.low + 1 if key in whole else math.inf
            for key, choices in self.ranges.items()
        )
        return int(min(self.samples, math.prod(counts)))

    def draw(self, recipe: Recipe, past: Sequence[Tried]) -> Point:
        """A candidate that has not been tried, if one can be found."""
        whole = _whole_numbers(recipe)
        random, tried = np.random.default_rng([self.seed, len(past)]), [entry.settings for entry in past]
        if self.algorithm == "optuna":
            from harness.study.tpe import propose

            if (point := propose(self, whole, past, int(random.integers(2**31)))) not in tried:
                return point
        for _ in range(REDRAWS):
            point = {
                key: choices.at(random.random(), key in whole)
                if isinstance(choices, Range)
                else choices[random.integers(len(choices))]
                for key, choices in self.ranges.items()
            }
            if point not in tried:
                break
        return point

    def expected_share(self) -> float:
        """Of its epochs, that the average candidate runs."""
        share, reached, alive = self.grace, self.grace, 1.0
        while reached < 1:
            alive /= self.reduction
            share += alive * (min(1, reached * self.reduction) - reached)
            reached *= self.reduction
        return share


def _whole_numbers(recipe: Recipe) -> set[str]:
    return {key for key, value in recipe.flat().items() if type(value) is int}
