"""A trial's identity and its files.

A trial works in `<output>/unfinished/<name>` and its results then move to `<output>/trials/<name>`, where
`trial.json` marks them whole. A finished trial that has to make way moves to `<output>/replaced`.
"""

import ast
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from harness.config import GpuSpeedup, Recipe
from harness.errors import HarnessError, require_known_version
from harness.files import Location, files_in, move_folder, remove_tree, write_text

VERSION = 1
RECORD = "trial.json"
MIXED_CODE = "mixed"  # the fingerprint of a trial that one version of the code began and another continued
TRAINING_CODE = ("config.py", "skeleton.py", "task.py", "features", "data/batches.py", "kernels", "models", "training")

# Settings that count towards a trial's identity only where they differ from these values.
UNCOUNTED = [
    ("data.normalise", "auto"), ("data.preprocessing", "harness"), ("model.options", {}), ("model.init", None),
    ("augment.rotate_x", 0), ("augment.rotate_y", 0), ("augment.rotate_z", 0), ("augment.mirror", 0),
    ("model.partition", "spatial"), ("model.edge_importance", True), ("model.heatmaps", None),
    ("model.image_size", None), ("model.image_network", "resnet18"), ("model.pretrained", False),
    ("train.optimizer", "sgd"), ("train.clip_gradients", 0), ("train.label_smoothing", 0),
    ("augment.swap", 0), ("augment.crop", 1), ("augment.warp", 0), ("model.people", "apart"),
]  # fmt: skip

Side = Literal["test", "validation"]
Versioned = TypeVar("Versioned", bound=BaseModel)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def code_fingerprint(parts: Sequence[str] = TRAINING_CODE, root: Path = Path(__file__).parent) -> str:
    """A hash of the given files and packages that ignores comments, docstrings and formatting."""
    paths = [root / part for part in parts]
    sources = []
    for file in (file for path in paths for file in (sorted(path.rglob("*.py")) or [path])):
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        sources.append(ast.unparse(tree))
    return digest(sources)[:12]


def recipe_identity(recipe: Recipe) -> str:
    """What a recipe contributes to the weights. The dataset's name is a label, and EMA never feeds back."""
    settings = recipe.resolved().flat()
    del settings["data.dataset"], settings["train.ema"]
    return digest({key: value for key, value in settings.items() if (key, value) not in UNCOUNTED})


class Borrowed(BaseModel, frozen=True):
    """What a recipe takes from outside the harness. It counts by its content."""

    init: Location | None = None  # the file of `model.init`
    init_digest: str | None = None
    network_code: str | None = None  # the fingerprint of a user's network


class Trial(BaseModel):
    """One training with everything settled."""

    model_config = ConfigDict(frozen=True)

    recipe: Recipe
    decays: tuple[float, ...]  # the first one's files have the plain names
    store: Location
    fingerprint: str  # of the store's content
    borrowed: Borrowed = Borrowed()
    hard_classes: tuple[int, ...] = ()  # empty for uniform sampling
    hard_weight: float = 1.0
    held_out: tuple[int, ...] = ()  # rows of the training split that are kept for validation
    tested: bool = True  # false for one that never sees the test split, such as a search's candidate
    evaluate_every: int = 1
    gpu_speedups: tuple[GpuSpeedup, ...] = ()

    @property
    def name(self) -> str:
        sampling = [self.hard_classes, self.hard_weight] if self.hard_classes else None
        candidate = [] if self.tested else [sorted(self.decays)]  # a search judges each decay on its own
        recipe = recipe_identity(self.recipe.changed({"model.init": self.borrowed.init_digest}))
        code = [self.borrowed.network_code] if self.borrowed.network_code else []
        identity = digest([recipe, self.fingerprint, sampling, self.held_out, *candidate, *code])
        return f"{self.recipe.model.name.rpartition(':')[2]}-{self.recipe.data.stream}-{identity[:10]}"

    @property
    def evaluated_on(self) -> Side:
        return "validation" if self.held_out else "test"

    def weights_file(self, decay: float) -> str:
        return f"model{self._suffix(decay)}.safetensors"

    def scores_file(self, decay: float, side: Side | None = None) -> str:
        other_side = f"-{side}" if side not in (None, self.evaluated_on) else ""
        return f"scores{other_side}{self._suffix(decay)}.parquet"

    def result_files(self) -> list[str]:
        return [file(decay) for decay in self.decays for file in (self.weights_file, self.scores_file)]

    def _suffix(self, decay: float) -> str:
        return "" if decay == self.decays[0] else f"-ema{decay_label(decay)}"


def decay_label(decay: float) -> str:
    return repr(decay).removesuffix(".0")


class Epoch(BaseModel):
    """What a trial reports after each epoch."""

    epoch: int  # from 1
    seconds: float
    lr: float
    loss: float
    train_top1: float
    top1: dict[float, float]  # by EMA decay; empty in epochs without an evaluation
    gates: dict[str, float] = {}  # MJA's γ and MCR's δ in each block
    ended: float = 0  # Unix time


class Record(BaseModel):
    """`trial.json`: what a finished trial was, and how it went."""

    version: int = VERSION
    trial: Trial
    code: str
    train_clips: int
    parameters: int
    flops: int | None = None  # for one clip
    environment: dict[str, str]
    history: list[Epoch]

    @property
    def steps(self) -> int:
        train = self.trial.recipe.train
        return train.epochs * train.steps_per_epoch(self.train_clips)


class Checkpoint(NamedTuple):
    """What a checkpoint's name says of it, so that planning need not open it."""

    epoch: int
    code: str
    checksum: int

    @property
    def name(self) -> str:
        return f"epoch{self.epoch:04}-{self.code}-{self.checksum:08x}.pt"


def checkpoints_among(names: Iterable[str]) -> list[Checkpoint]:
    """The latest comes last."""
    matches = (re.fullmatch(r"epoch(\d+)-(\w+)-([0-9a-f]{8})\.pt", name) for name in names)
    return sorted(Checkpoint(int(match[1]), match[2], int(match[3], 16)) for match in matches if match)


@dataclass(frozen=True)
class TrialFolder:
    output: Location
    name: str

    @property
    def finished(self) -> Location:
        return self.output / "trials" / self.name

    @property
    def unfinished(self) -> Location:
        return self.output / "unfinished" / self.name

    @property
    def results(self) -> Location:
        """Where the files gather that `publish` moves."""
        return self.unfinished / "results"

    @property
    def failure(self) -> Location:
        return self.unfinished / "error.txt"

    def checkpoints(self) -> list[Checkpoint]:
        return checkpoints_among(files_in(self.unfinished))

    def record(self) -> Record | None:
        """None unless the trial has finished."""
        return read_versioned(self.finished / RECORD, Record, "move its folder away to retrain")

    def publish(self, record: Record) -> None:
        """Declare the trial finished."""
        write_text(self.results / RECORD, record.model_dump_json())
        if files_in(self.finished):
            set_aside(self.output, self.finished, RECORD)
        move_folder(self.results, self.finished, RECORD)
        remove_tree(self.unfinished)


class Order(BaseModel):
    """All that a process needs in order to run a trial."""

    trial: Trial
    output: Location
    label: str = ""  # its cell, for people
    keep_old: bool = False  # whether to continue from a checkpoint that other code wrote

    @property
    def folder(self) -> TrialFolder:
        return TrialFolder(self.output, self.trial.name)

    def settings(self) -> dict[str, str | float | bool]:
        """For tables, which take only flat strings, numbers and booleans."""
        recipe = {
            key: str(value) if isinstance(value, list | dict | None) else value
            for key, value in self.trial.recipe.flat().items()
        }
        return {"cell": self.label, "trial": self.trial.name} | recipe


def set_aside(output: Location, folder: Location, marker: str) -> None:
    move_folder(folder, output / "replaced" / f"{folder.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}", marker)


def read_versioned(path: Location, model: type[Versioned], remedy: str) -> Versioned | None:
    """A JSON file whose model has its format's version as a default. None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        require_known_version(str(path), content["version"], model.model_fields["version"].default)
        return model.model_validate(content)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise HarnessError(f"{path} is damaged. Restore it, or {remedy}.") from None


class Inventory:
    """The trials below an output folder."""

    def __init__(self, output: Location) -> None:
        self.output = output
        self.records: dict[str, Record] = {}
        self.files: dict[str, set[str]] = {}  # of each of those
        for name, files in _by_folder(output / "trials").items():
            self._add(name, files)
        unfinished = {name: checkpoints_among(files) for name, files in _by_folder(output / "unfinished").items()}
        self.latest_checkpoints = {name: found[-1] for name, found in unfinished.items() if found}

    def reload(self, name: str) -> None:
        self._add(name, files_in(TrialFolder(self.output, name).finished))

    def whole(self, name: str) -> Record | None:
        """The record of a trial that has finished, and still has its files."""
        record = self.records.get(name)
        return record if record and set(record.trial.result_files()) <= self.files[name] else None

    def _add(self, name: str, files: list[str]) -> None:
        if RECORD in files and (record := TrialFolder(self.output, name).record()):
            self.records[name], self.files[name] = record, set(files)


def _by_folder(root: Location) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for folder, _, file in (path.partition("/") for path in files_in(root)):
        folders.setdefault(folder, []).append(file)
    return folders
