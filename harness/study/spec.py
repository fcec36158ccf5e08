"""Study: the typed form of a study file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from harness.config import GpuSpeedup, Recipe, Seed, Settings, Stream, describe
from harness.errors import HarnessError, suggest
from harness.files import Location
from harness.fusion import USUAL_WEIGHTS
from harness.readers import READERS
from harness.readers.ntu import Ntu60
from harness.study.document import read_document
from harness.study.space import Search
from harness.study.values import Values, distinct, one_is_a_list

BASELINES = "hard_classes"  # the experiment that the baselines are listed under
PAPER_HARD_CLASSES = tuple(Ntu60.classes[index] for index in (1, 9, 10, 11, 16, 28, 29, 30, 40, 43))


def _auto_is_unset(value: Any) -> Any:
    return None if value == "auto" else value


def _auto_or_list(value: Any) -> Any:
    if isinstance(value, str | bool) and value != "auto":
        raise ValueError(f"should be auto, or a list such as [kernels, cuda_graphs] or [] for none, not {value!r:.60}")
    return _auto_is_unset(value)


UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[list[str], BeforeValidator(one_is_a_list), AfterValidator(distinct)]
Weight = Annotated[float, Field(gt=0)]


class Dataset(Settings):
    format: str | None = None
    source: str | None = None
    store: Location | None = None
    exclude: UserPath | None = None  # a list of clips to leave out
    skip_bad: bool = False
    layout: str | None = None
    people: int | None = Field(default=None, ge=1)
    third: Literal["z", "score"] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format is not None and self.format not in READERS:
            raise ValueError(f"unknown format '{self.format}'. {suggest(self.format, READERS)}")
        if self.format is None and (self.store is None or self.model_fields_set != {"store"}):
            raise ValueError("give `format` and `source` for raw files, or `store` alone for prepared ones")
        if self.format and READERS[self.format].reads_files and not self.source:
            raise ValueError(f"give `source`: {READERS[self.format].expected}")
        if self.source and "://" in self.source:
            raise ValueError("`source` must be on this machine. Copy the raw files here, or give a prepared `store`")
        return self


class Resources(Settings):
    """For each trial. None is `auto`."""

    cpu: Annotated[Annotated[int, Field(ge=1)] | None, BeforeValidator(_auto_is_unset)] = None
    gpu: Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(_auto_is_unset)] = None


class HardClasses(Settings):
    """Either `classes` names them, or baselines of `variant` find them by the paper's rule (section 4.1)."""

    classes: tuple[str, ...] | None = None
    variant: str | None = None  # by default `baseline` if there is one, else the recipe itself
    seeds: Annotated[tuple[Seed, ...], AfterValidator(distinct)] = (0, 1, 2)
    accuracy_below: float = Field(default=0.70, ge=0, le=1)
    confusion_at_least: float = Field(default=0.05, ge=0, le=1)
    weight: Weight = 1.3
    datasets: Names | None = None  # that it applies to; by default all

    def covers(self, dataset: str) -> bool:
        return self.datasets is None or dataset in self.datasets

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, value: Any) -> Any:
        value = {"classes": value} if isinstance(value, list | str) else value
        if isinstance(value, dict) and isinstance(preset := value.get("classes"), str):
            if preset != "paper":
                raise ValueError(f"'{preset}' is no preset. Write `paper`, or a list of class names")
            return value | {"classes": PAPER_HARD_CLASSES}
        return value


class Experiment(Settings):
    grid: dict[str, Values] = Field(default_factory=dict)
    search: Search | None = None  # its winner is what the grid's cells are trained with
    fuse: bool = False
    weights: dict[Stream, Weight] = Field(default_factory=dict)  # for fusion, in place of the usual ones
    fit_weights: bool = False  # on held-out clips, starting from those

    @model_validator(mode="after")
    def _has_streams_to_fuse(self) -> Self:
        if self.fuse and len(self.grid.get("data.stream", ())) < 2:
            raise ValueError("`fuse` needs two or more values of data.stream in the grid")
        if (self.weights or self.fit_weights) and not self.fuse:
            raise ValueError("`weights` and `fit_weights` are for fusion, so they need `fuse: true`")
        if both := [key for key in self.grid if self.search and key in self.search.ranges]:
            raise ValueError(f"{both[0]} is both searched and in the grid. Choose one")
        return self

    def weight(self, stream: Stream) -> float:
        return self.weights.get(stream, USUAL_WEIGHTS[stream])


class Study(Settings):
    output: Location
    datasets: dict[str, Dataset]
    only: Names | None = None  # the datasets whose cells are run; by default all
    recipe: Recipe
    resources: Annotated[Resources, BeforeValidator(lambda value: _auto_is_unset(value) or {})] = Resources()
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    hard_classes: HardClasses | None = None
    experiments: dict[str, Experiment] = Field(default_factory=lambda: {"main": Experiment()}, min_length=1)
    note: str = ""  # for the top of the report
    evaluate_on: Literal["test", "validation"] = "test"  # with `validation`, no test clip is read
    selection: Literal["validation", "test"] = "validation"
    evaluate_every: int = Field(default=5, ge=1)  # epochs; the first and the last are always evaluated
    gpu_speedups: Annotated[tuple[GpuSpeedup, ...] | None, BeforeValidator(_auto_or_list)] = None  # None is `auto`

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        if isinstance(self.output, Path) and self.output.is_file():
            raise ValueError(f"output: {self.output} is a file. Name a folder")
        if BASELINES in self.experiments:
            raise ValueError(f"experiments.{BASELINES}: the baselines have this name, so choose another")
        for key, names in (
            ("only", self.only),
            ("hard_classes.datasets", self.hard_classes and self.hard_classes.datasets),
        ):
            if unknown := [name for name in names or () if name not in self.datasets]:
                raise ValueError(f"{key}: '{unknown[0]}' is not under `datasets`. {suggest(unknown[0], self.datasets)}")
        for name, changes in self.variants.items():
            try:
                self.recipe.changed(changes)
            except ValueError as error:
                raise ValueError(f"variants.{name}: {describe(error)}") from None
        return self

    @model_validator(mode="after")
    def _chooses_nothing_on_its_validation_clips(self) -> Self:
        if self.evaluate_on == "validation":
            cause = "would be chosen on the very clips that evaluate_on=validation scores"
            if self.hard_classes and self.hard_classes.classes is None:
                raise ValueError(f"hard classes {cause}. Name the classes, or add hard_classes=null")
            if fitted := [name for name, experiment in self.experiments.items() if experiment.fit_weights]:
                raise ValueError(f"fusion weights {cause}. Add experiments.{fitted[0]}.fit_weights=false")
        return self

    @property
    def baseline_variant(self) -> str | None:
        return (self.hard_classes and self.hard_classes.variant) or (
            "baseline" if "baseline" in self.variants else None
        )

    def hard_rule(self, dataset: str) -> HardClasses | None:
        return self.hard_classes if self.hard_classes and self.hard_classes.covers(dataset) else None


def load_study(path: Path, overrides: Sequence[str] = ()) -> Study:
    try:
        return Study.model_validate(read_document(path, overrides))
    except ValidationError as error:
        where = f"{path} with its overrides" if overrides else path
        raise HarnessError(f"{where}: {describe(error)}") from None
