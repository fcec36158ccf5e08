"""Score and label files as other projects write them, as well as ours."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.artifacts import RECORD, Record, read_versioned
from harness.errors import Damaged, HarnessError
from harness.pickles import read_pickle
from harness.readers.csv_rows import WHOLE
from harness.readers.ctrgcn_npz import rows
from harness.readers.parts import read_text
from harness.scores import Scores


def read_scores(path: Path, labels: Mapping[str, int] | None) -> Scores:
    """A trial's folder, our Parquet, or a pickle of logits or probabilities: a dict by clip, or a list by position."""
    path = path / "scores.parquet" if path.is_dir() else path
    if not path.is_file():
        raise HarnessError(f"{path} does not exist.")
    if path.suffix.lower() == ".parquet":
        return Scores.load(path)
    content = read_pickle(path)
    try:
        keys, values = zip(*(content.items() if isinstance(content, dict) else enumerate(content)), strict=True)
        ids, scores = np.array([str(key) for key in keys]), np.array([np.asarray(row) for row in values], np.float64)
        if scores.ndim != 2:
            raise ValueError
    except (TypeError, ValueError):
        raise Damaged(path, "expected a dict or list with a row of class scores for each clip") from None
    if (broken := ids[~np.isfinite(scores).all(axis=1)]).size:
        raise Damaged(path, f"the scores of {broken.size} clips are not finite, such as those of {broken[0]}")
    if labels is None:
        raise HarnessError(f"{path} has no labels. Give them with --labels.")
    return Scores(ids, _labels_of(ids, labels, scores.shape[1], path), _probabilities(scores))


def stream_of(path: Path) -> str | None:
    """The stream of a trial, given its folder or one of its score files. Other score files do not say."""
    folder = path if path.is_dir() else path.parent
    record = read_versioned(folder / RECORD, Record, "give --weights")
    return record.trial.recipe.data.stream if record else None


def _probabilities(scores: NDArray[np.float64]) -> Any:
    """In float64, so that their logarithms are still the logits, up to a constant for each clip."""
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2):
        return scores
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _labels_of(ids: NDArray[np.str_], labels: Mapping[str, int], classes: int, path: Path) -> NDArray[np.int64]:
    # CTR-GCN's keys are positions, as test_0 or 0.
    found = [labels.get(id, labels.get(id.removeprefix("test_"))) for id in ids.tolist()]
    if unknown := [id for id, label in zip(ids, found, strict=True) if label is None]:
        raise HarnessError(f"{len(unknown)} clips of {path} have no label, such as {', '.join(unknown[:3])}.")
    positions = {id.removeprefix("test_") for id in ids.tolist()}
    if positions == set(map(str, range(len(ids)))) and str(len(ids)) in labels:
        count = sum(key.isdecimal() for key in labels)
        raise HarnessError(f"{path} has {len(ids)} clips, known only by their positions, and there are {count} labels.")
    known = np.array(found, np.int64)
    if not 0 <= known.min() <= known.max() < classes:
        raise HarnessError(
            f"The labels run from {known.min()} to {known.max()}, and {path} has classes 0 to {classes - 1}."
        )
    return known


def read_labels(path: Path) -> dict[str, int]:
    """By clip name, and by position for score files that have no names. They count from 0."""
    if not path.is_file():
        raise HarnessError(f"{path} does not exist.")
    try:
        if path.suffix.lower() == ".npz":
            names, labels = list[str](), [int(row.argmax()) for row in rows(path, "y_test")]
        elif path.suffix.lower() in (".pkl", ".pickle"):
            names, labels = _pickled_labels(read_pickle(path))
        else:
            names, labels = _written_labels(path)
        by_name: dict[str, int] = {}
        for name, label in zip(names, labels, strict=bool(names)):
            if by_name.setdefault(name, label) != label:
                raise Damaged(path, f"it gives {name} two labels")
    except (TypeError, ValueError):
        raise Damaged(path, "expected a pair of lists, names and class numbers, or a dict of them") from None
    positional = not any(name.removeprefix("test_").isdecimal() for name in names)
    return {str(position): label for position, label in enumerate(labels) if positional} | by_name


def _pickled_labels(content: Any) -> tuple[list[str], list[int]]:
    names, labels = (list(content), list(content.values())) if isinstance(content, dict) else content
    return [str(name) for name in np.asarray(names).tolist()], [int(label) for label in np.asarray(labels).tolist()]


def _written_labels(path: Path) -> tuple[list[str], list[int]]:
    """A class number on each line, perhaps after the clip's name. A header with `label` may order them otherwise."""
    names, labels, column = list[str](), list[int](), -1
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        delimiter = next((mark for mark in "\t;," if mark in line), " ")
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), []) if cell.strip()]
        if "label" in (header := [cell.lower() for cell in cells]):
            column = header.index("label")
        elif 0 < len(cells) <= 2 and column < len(cells) and (whole := WHOLE.fullmatch(cells.pop(column))):
            names += cells
            labels.append(int(whole[1]))
        elif header and (labels or column >= 0):
            raise Damaged(path, "expected two cells at most: a clip's name, and its class as a whole number", number)
    if not labels or len(names) not in (0, len(labels)):
        raise Damaged(path, "expected a clip's name and its class number on each line")
    return names, labels
