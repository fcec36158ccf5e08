"""A trial's files.

A trial works in `<output>/unfinished/<name>` and its results then move to `<output>/trials/<name>`, where
`trial.json` marks them whole. A finished trial that has to make way moves to `<output>/replaced`.
"""

import io
import json
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from harness.errors import HarnessError, require_known_version
from harness.files import Location, files_in, move_folder, remove_tree, write_text
from harness.fingerprints import Probe
from harness.trial import Trial

VERSION = 1
RECORD = "trial.json"
MIXED_CODE = "mixed"  # the fingerprint of a trial that one version of the code began and another continued

# The files of an unfinished trial that the harness wrote.
WORKING_FILE = re.compile(r"epoch\d+-\w+-[0-9a-f]{8}\.pt|probe-\w+\.json|error\.txt|results/.+|\..+\.partial")

log = logging.getLogger(__name__)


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
    probe: Probe | None = None  # of that code. Trials from before probes, and those of mixed code, have none.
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

    def probe(self, code: str) -> Probe | None:
        """Read the probe that goes with the checkpoints of some code. None if it is missing or damaged."""
        try:
            return Probe.model_validate_json((self.unfinished / f"probe-{code}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def save_probe(self, code: str, probe: Probe) -> None:
        write_text(self.unfinished / f"probe-{code}.json", probe.model_dump_json())

    def record(self) -> Record | None:
        """None unless the trial has finished."""
        return read_versioned(self.finished / RECORD, Record, "move its folder away to retrain")

    def publish(self, record: Record) -> None:
        """Declare the trial finished."""
        write_text(self.results / RECORD, record.model_dump_json())
        if files_in(self.finished):
            set_aside(self.output, self.finished, RECORD)
        move_folder(self.results, self.finished, RECORD)
        self.remove_working_files()

    def remove_working_files(self) -> None:
        """Delete the unfinished trial's files. Whatever else someone has put in its folder stays."""
        names = files_in(self.unfinished)
        own_names = [name for name in names if WORKING_FILE.fullmatch(name)]
        if own_names == names:
            remove_tree(self.unfinished)
            return
        for name in own_names:
            (self.unfinished / name).unlink(missing_ok=True)


class Order(BaseModel):
    """All that a process needs in order to run a trial."""

    trial: Trial
    output: Location
    label: str = ""  # its cell, for people
    keep_old: bool = False  # whether to continue from a checkpoint that other code wrote
    trainings: int = 1  # that its launch has to do, which says whether a check of the GPU's speed-ups pays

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
        self._is_whole: dict[str, bool] = {}
        for name, files in _by_folder(output / "trials").items():
            self._add(name, files)
        unfinished = {name: checkpoints_among(files) for name, files in _by_folder(output / "unfinished").items()}
        self.latest_checkpoints = {name: found[-1] for name, found in unfinished.items() if found}

    def has(self, name: str) -> bool:
        """Whether the trial has finished, or has a checkpoint."""
        return name in self.records or name in self.latest_checkpoints

    def has_without_probe(self, name: str) -> bool:
        """Whether it has the trial, and that recorded no probe, as none did in earlier versions."""
        if name in self.records:
            return self.records[name].probe is None
        checkpoint = self.latest_checkpoints.get(name)
        return checkpoint is not None and TrialFolder(self.output, name).probe(checkpoint.code) is None

    def reload(self, name: str) -> None:
        self._is_whole.pop(name, None)
        self._add(name, files_in(TrialFolder(self.output, name).finished))

    def whole(self, name: str) -> Record | None:
        """Return the record of a trial that has finished, and still has all of its weights and scores."""
        if name not in self.records:
            return None
        if name not in self._is_whole:
            self._is_whole[name] = self._has_its_results(name)
        return self.records[name] if self._is_whole[name] else None

    def _has_its_results(self, name: str) -> bool:
        for file in self.records[name].trial.result_files():
            path = TrialFolder(self.output, name).finished / file
            if file not in self.files[name]:
                return False
            if _is_cut_short(path):
                log.warning(f"{path} is damaged, so its trial counts as unfinished.")
                return False
        return True

    def _add(self, name: str, files: list[str]) -> None:
        if RECORD in files and (record := TrialFolder(self.output, name).record()):
            self.records[name], self.files[name] = record, set(files)


def _is_cut_short(path: Location) -> bool:
    """Whether a model or score file ends too early. This reads only a few bytes of it."""
    with path.open("rb") if isinstance(path, Path) else path.reader() as file:
        size = file.seek(0, io.SEEK_END)
        if size < 8:
            return True
        if path.name.endswith(".parquet"):
            file.seek(size - 4)
            return file.read(4) != b"PAR1"
        # A safetensors file has the length of its JSON header, the header, and the tensors at the header's offsets.
        file.seek(0)
        header_size = int.from_bytes(file.read(8), "little")
        if 8 + header_size > size:
            return True
        try:
            header = json.loads(file.read(header_size))
            ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
        except (ValueError, KeyError):
            return True
        return size < 8 + header_size + max(ends, default=0)


def _by_folder(root: Location) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for folder, _, file in (path.partition("/") for path in files_in(root)):
        folders.setdefault(folder, []).append(file)
    return folders
