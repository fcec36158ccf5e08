"""From a study to its cells, and from those to the trainings that they share. This needs no data."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from harness.borrowing import Lender
from harness.config import Recipe, describe
from harness.errors import HarnessError, suggest
from harness.fingerprints import digest
from harness.readers import READERS
from harness.study.hard_classes import by_name
from harness.study.holdout import FEWEST_FOLDS
from harness.study.space import Search
from harness.study.spec import BASELINES, Study
from harness.trial import recipe_identity

MAX_CELLS = 10_000
FOR_FITTING = -1  # the held-out set of the trainings whose scores fit fusion weights
SHARE_A_SEARCH = ("data.stream", "train.seed", "train.ema")  # cells that differ only in these


class Benchmark(NamedTuple):
    dataset: str
    split: str

    def __str__(self) -> str:
        return f"{self.dataset} {self.split}"


class SearchKey(NamedTuple):
    benchmark: Benchmark
    identity: str
    former_identity: str | None = None  # earlier versions counted `model.init` by its path, not by its content


class Key(NamedTuple):
    """Cells with equal keys share a training."""

    benchmark: Benchmark
    recipe: str
    holdout: int | None  # which of the baselines' held-out sets it leaves out
    weighted: bool  # whether its sampler needs the hard classes
    search: SearchKey | None = None  # the search whose winner completes its recipe

    @property
    def fits_weights(self) -> bool:
        return self.holdout == FOR_FITTING


@dataclass(frozen=True, eq=False)
class Cell:
    """One row of the results."""

    experiment: str
    point: dict[str, Any]  # its place in the grid
    changes: dict[str, Any]  # to the study's recipe
    recipe: Recipe  # resolved
    key: Key

    @property
    def variant(self) -> str:
        return self.point.get("variant", "")

    @property
    def label(self) -> str:
        return self.label_without()

    @property
    def search_label(self) -> str:
        return self.label_without(*SHARE_A_SEARCH)

    def label_without(self, *keys: str) -> str:
        settings = (f"{key.rpartition('.')[2]}={value}" for key, value in self.point.items() if key not in keys)
        named = (setting.removeprefix("variant=") for setting in settings)
        label = " ".join([self.experiment, *named])
        return f"{label} (held out)" if self.key.fits_weights else label


@dataclass(frozen=True)
class Plan:
    study: Study
    cells: list[Cell]
    lender: Lender

    @functools.cached_property
    def trainings(self) -> dict[Key, list[Cell]]:
        sharing: dict[Key, list[Cell]] = {}
        for cell in self.cells:
            sharing.setdefault(cell.key, []).append(cell)
        return sharing

    @functools.cached_property
    def searches(self) -> dict[SearchKey, Cell]:
        """Each search, with the cell that its candidates vary: the first of those that it serves."""
        first: dict[SearchKey, Cell] = {}
        for cell in self.cells:
            if cell.key.search:
                other = first.setdefault(cell.key.search, cell)
                if self.search(other).samples != self.search(cell).samples:
                    raise HarnessError(
                        f"experiments.{cell.experiment} has the search of experiments.{other.experiment}, with other "
                        "`samples`. Make them equal to share it, or give it another `seed`."
                    )
        return first

    def search(self, cell: Cell) -> Search:
        search = self.study.experiments[cell.experiment].search
        assert search is not None
        return search

    def with_winner(self, search: SearchKey, settings: dict[str, Any]) -> "Plan":
        def completed(cell: Cell) -> Cell:
            return replace(cell, recipe=self.lender.completed(self.study.recipe.changed(cell.changes | settings)))

        return Plan(
            self.study, [completed(cell) if cell.key.search == search else cell for cell in self.cells], self.lender
        )

    @property
    def benchmarks(self) -> list[Benchmark]:
        return list(dict.fromkeys(key.benchmark for key in self.trainings))

    @property
    def datasets(self) -> list[str]:
        """Those in use."""
        return list(dict.fromkeys(benchmark.dataset for benchmark in self.benchmarks))

    def label(self, key: Key) -> str:
        """A training's, which is its first cell's."""
        return self.trainings[key][0].label_without("train.ema")

    def decays(self, key: Key) -> list[float]:
        return list(dict.fromkeys(cell.recipe.train.ema for cell in self.trainings[key]))

    def baselines(self, benchmark: Benchmark) -> list[Cell]:
        return [cell for cell in self.cells if cell.experiment == BASELINES and cell.key.benchmark == benchmark]


def make_plan(study: Study) -> Plan:
    count = sum(math.prod(map(len, experiment.grid.values())) for experiment in study.experiments.values())
    if count > MAX_CELLS:
        raise HarnessError(f"experiments: the grids have {count:,} cells, and the limit is {MAX_CELLS:,}.")
    lender = Lender()
    cells = [
        _cell(study, lender, name, dict(zip(experiment.grid, values, strict=True)))
        for name, experiment in study.experiments.items()
        for values in itertools.product(*experiment.grid.values())
    ]
    cells = [cell for cell in cells if study.only is None or cell.key.benchmark.dataset in study.only]
    if not cells:
        raise HarnessError(f"only: no experiment uses {' or '.join(study.only or ())}.")
    cells = list(_with_searches(study, lender, cells))
    twins = [
        replace(cell, key=cell.key._replace(holdout=FOR_FITTING, weighted=False))
        for cell in cells
        if study.experiments[cell.experiment].fit_weights
    ]
    return Plan(study, [*_baselines(study, lender, Plan(study, cells, lender).benchmarks), *cells, *twins], lender)


def _with_searches(study: Study, lender: Lender, cells: list[Cell]) -> Iterator[Cell]:
    """Give each cell of a searched experiment the key of its search."""
    keys: dict[str, SearchKey] = {}
    for cell in cells:
        if search := study.experiments[cell.experiment].search:
            group = repr([cell.experiment, [item for item in cell.point.items() if item[0] not in SHARE_A_SEARCH]])
            if group not in keys:
                keys[group] = _search_key(study, lender, cell, search)
            cell = replace(cell, key=cell.key._replace(search=keys[group]))
        yield cell


def _search_key(study: Study, lender: Lender, cell: Cell, search: Search) -> SearchKey:
    try:
        search.require_valid(cell.recipe)
    except ValueError as error:
        raise HarnessError(f"experiments.{cell.experiment}.search.ranges: {describe(error)}") from None
    if search.algorithm == "optuna" and not find_spec("optuna"):
        raise HarnessError(f"experiments.{cell.experiment}.search needs Optuna: pip install optuna")
    base = study.recipe.changed(cell.changes | search.corner())  # what is searched does not count
    if base.model.init is None:
        return SearchKey(cell.key.benchmark, _search_identity(base, search))
    by_content = base.changed({"model.init": lender.borrowed(base).init_digest})
    return SearchKey(cell.key.benchmark, _search_identity(by_content, search), _search_identity(base, search))


def _search_identity(base: Recipe, search: Search) -> str:
    """Hash a search, but not how many candidates it has, so that raising `samples` continues it."""
    rules = search.model_dump(mode="json", exclude={"samples", "parallel"})
    # Unresolved, because a searched model.name still sets the switches that the study leaves unset.
    model = base.model.model_dump(exclude_defaults=True)
    return digest([recipe_identity(base), model, base.train.ema, rules])


def _baselines(study: Study, lender: Lender, benchmarks: list[Benchmark]) -> Iterator[Cell]:
    hard = study.hard_classes
    if hard is None or hard.classes is not None:
        return
    variant, covered = study.baseline_variant, [one for one in benchmarks if hard.covers(one.dataset)]
    for (dataset, split), (index, seed) in itertools.product(covered, enumerate(hard.seeds)):
        place = {"data.dataset": dataset, "data.split": split} if len(benchmarks) > 1 else {}
        point = {**({"variant": variant} if variant else {}), **place, "train.seed": seed}
        holdout = index if study.selection == "validation" else None
        yield _cell(study, lender, BASELINES, point, holdout, {"data.dataset": dataset, "data.split": split})


def _cell(
    study: Study,
    lender: Lender,
    experiment: str,
    point: dict[str, Any],
    holdout: int | None = None,
    fixed: dict[str, Any] | None = None,
) -> Cell:
    changes = point | (fixed or {})
    try:
        if "variant" in changes:
            variant = str(changes.pop("variant"))
            if variant not in study.variants:
                raise ValueError(f"unknown variant '{variant}'. {suggest(variant, study.variants)}")
            point, changes = point | {"variant": variant}, study.variants[variant] | changes
        recipe = lender.completed(study.recipe.changed(changes))
    except ValueError as error:
        where = BASELINES if experiment == BASELINES else f"experiments.{experiment}.grid"
        raise HarnessError(f"{where}: {describe(error)}") from None
    benchmark = Benchmark(recipe.data.dataset, recipe.data.split)
    if benchmark.dataset not in study.datasets:
        hint = suggest(benchmark.dataset, study.datasets)
        raise HarnessError(f"data.dataset: '{benchmark.dataset}' is not under `datasets`. {hint}")
    if study.evaluate_on == "validation":
        holdout = recipe.train.seed % FEWEST_FOLDS
    hard = study.hard_rule(benchmark.dataset)
    weighted = hard is not None and hard.weight != 1 and experiment != BASELINES
    if (format := study.datasets[benchmark.dataset].format) and READERS[format].is_benchmark:
        require_split(benchmark, list(READERS[format].splits))
        if hard and hard.classes:
            by_name(hard.classes, READERS[format].classes, benchmark.dataset)
    return Cell(experiment, point, changes, recipe, Key(benchmark, recipe_identity(recipe), holdout, weighted))


def require_split(benchmark: Benchmark, splits: list[str]) -> None:
    if benchmark.split not in splits:
        hint = suggest(benchmark.split, splits)
        raise HarnessError(f"data.split: {benchmark.dataset} has no split '{benchmark.split}'. {hint}")
