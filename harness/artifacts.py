"""A trial's files.

A trial works in `<output>/unfinished/<name>` and its results then move to `<output>/trials/<name>`, where
`trial.json` marks them whole. A finished trial that has to make way moves to `<output>/replaced`.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from harness.errors import HarnessError, require_known_version
from harness.files import Location, files_in, move_folder, remove_tree, write_text
from harness.trial import Trial

VERSION = 1
RECORD = "trial.json"
MIXED_CODE = "mixed"  # the fingerprint of a trial that one version of the code began and another continued

Versioned = TypeVar("Versioned", bound=BaseModel)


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


def read_versioned[Versioned: BaseModel](path: Location, model: type[Versioned], remedy: str) -> Versioned | None:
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
