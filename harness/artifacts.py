"""A trial's identity and its files.

A trial works in `<output>/unfinished/<name>` and moves to `<output>/trials/<name>` in one rename, so
`trials` holds only finished work. A finished trial that has to make way moves to `<output>/replaced`.
"""

import ast
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from harness.config import GpuSpeedup, Recipe
from harness.errors import HarnessError, require_known_version
from harness.files import write_text

VERSION = 1
TRAINING_CODE = ("config.py", "skeleton.py", "features.py", "data/batches.py", "kernels", "models", "training")

Side = Literal["test", "validation"]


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
    return digest(settings)


class Trial(BaseModel):
    """One training with everything settled."""

    model_config = ConfigDict(frozen=True)

    recipe: Recipe
    decays: tuple[float, ...]  # the first one's files have the plain names
    store: Path
    fingerprint: str  # of the store's content
    hard_classes: tuple[int, ...] = ()  # empty for uniform sampling
    hard_weight: float = 1.0
    held_out: tuple[int, ...] = ()  # rows of the training split that are kept for validation
    evaluate_every: int = 1
    gpu_speedups: tuple[GpuSpeedup, ...] = ()

    @property
    def name(self) -> str:
        sampling = [self.hard_classes, self.hard_weight] if self.hard_classes else None
        identity = digest([recipe_identity(self.recipe), self.fingerprint, sampling, self.held_out])
        return f"{self.recipe.model.name}-{self.recipe.data.stream}-{identity[:10]}"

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


class Record(BaseModel):
    """`trial.json`: what a finished trial was, and how it went."""

    version: int = VERSION
    trial: Trial
    code: str
    train_clips: int
    parameters: int
    environment: dict[str, str]
    history: list[Epoch]

    @property
    def steps(self) -> int:
        train = self.trial.recipe.train
        return train.epochs * train.steps_per_epoch(self.train_clips)


@dataclass(frozen=True)
class TrialFolder:
    output: Path
    name: str

    @property
    def finished(self) -> Path:
        return self.output / "trials" / self.name

    @property
    def unfinished(self) -> Path:
        return self.output / "unfinished" / self.name

    @property
    def checkpoint(self) -> Path:
        return self.unfinished / "checkpoint.pt"

    @property
    def failure(self) -> Path:
        return self.unfinished / "error.txt"

    @property
    def order(self) -> Path:
        """The Trial as JSON, for the process that is to run it."""
        return self.unfinished / "order.json"

    def record(self) -> Record | None:
        """None unless the trial has finished."""
        path = self.finished / "trial.json"
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            require_known_version(str(path), content["version"], VERSION)
            return Record.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise HarnessError(f"{path} is damaged. Restore it, or move its folder away to retrain.") from None

    def publish(self, record: Record) -> None:
        """Declare the trial finished, with the files that it wrote into `unfinished`."""
        write_text(self.unfinished / "trial.json", record.model_dump_json())
        if self.finished.exists():
            self.finished.rename(self._vacant(f"replaced/{self.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"))
        self.unfinished.rename(self._vacant(f"trials/{self.name}"))
        for spent in (self.checkpoint, self.order):
            (self.finished / spent.name).unlink(missing_ok=True)

    def _vacant(self, relative: str) -> Path:
        path = self.output / relative
        path.parent.mkdir(exist_ok=True)
        return path


def finished_records(output: Path) -> dict[str, Record]:
    folders = [TrialFolder(output, path.parent.name) for path in output.glob("trials/*/trial.json")]
    return {folder.name: record for folder in folders if (record := folder.record())}
