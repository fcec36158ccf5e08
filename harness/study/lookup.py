"""From what a user calls a study to that study's own results, whatever else was launched into its output."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

from harness.errors import HarnessError
from harness.files import Location, files_in
from harness.study.finished import Finished
from harness.study.outline import (
    FILE,
    ID_LENGTH,
    STUDIES,
    CellFacts,
    Outline,
    read_outline,
    study_folder,
    study_settings,
)
from harness.study.spec import Study, load_study

MOST_LISTED = 20
MOST_DIFFERENCES = 6


def is_study_file(given: Location) -> TypeGuard[Path]:
    return isinstance(given, Path) and given.suffix.lower() in (".yaml", ".yml") and not given.is_dir()


def is_study(given: Location) -> bool:
    """Whether this is a study's file or folder, and not a model."""
    return is_study_file(given) or (given / FILE).is_file()


def find_outline(given: Location, overrides: Sequence[str] = ()) -> tuple[Location, Outline]:
    """The output and the outline of a study.

    A study file stands for its launch with exactly these overrides. An output stands for the study whose report
    lies at its top, and `<output>/studies/<id>` for one of the studies that share it.
    """
    if is_study_file(given) or (isinstance(given, Path) and given.is_file()):
        study = load_study(given, overrides)
        return study.output, _own_outline(study, shlex.join([str(given), *overrides]))
    if overrides:
        raise HarnessError(f"Overrides apply to a study file, and {given} is none.")
    outline = read_outline(given)
    if outline is None:
        raise HarnessError(f"{given} has no {FILE}. Launch the study once; what has finished is not trained again.")
    folder = given.absolute()
    if folder.parent.name == STUDIES and _is_id(folder.name):
        return folder.parent.parent, outline
    return given, outline


def study_models(given: Location, overrides: Sequence[str] = ()) -> dict[Location, float]:
    """The model files that a study stands for, with their weights: those of its one fusion, or its one result.

    Among several, only the user can choose without looking at the test split.
    """
    finished = Finished(*find_outline(given, overrides))
    output = finished.output
    if finished.study.evaluate_on == "validation":
        raise HarnessError(
            f"{given} has no model that was trained on its whole training split, since it has evaluate_on=validation."
        )
    candidates = _candidates(finished)
    if len(candidates) > 1:
        raise HarnessError(_choice_of_models(given, finished, candidates))
    [cells] = candidates
    if len(cells) == 1 and finished.record(cells[0]):
        return {output / finished.weights_file(cells[0]): 1}
    if len(cells) > 1 and (fusion := finished.fusion(cells)):
        files = [output / finished.weights_file(cell) for cell in cells]
        return dict(zip(files, fusion.weights, strict=True))
    raise HarnessError(f"{given} has no finished model yet. Launch it to train what is missing.")


def _is_id(name: str) -> bool:
    return re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", name) is not None


def _own_outline(study: Study, typed: str) -> Outline:
    """Find a study's outline, or say what to type instead of `typed`, which is its file and its overrides."""
    own = read_outline(study.output / study_folder(study))
    if own:
        return own
    others = _outlines_in(study.output)
    for outline in others.values():
        if study_settings(outline.study) == study_settings(study):
            return outline

    lines = [f"{typed} has no results in {study.output}."]
    if others:
        lines.append(f"Other settings were launched there. To use their results, replace {typed} with one of these:")
    else:
        lines.append(f"If you launched it with output=FOLDER, replace {typed} with that folder.")
    latest_first = sorted(others.items(), key=lambda entry: entry[1].launched, reverse=True)
    for folder, outline in latest_first[:MOST_LISTED]:
        differences = _differences(outline.study, study)
        lines.append(f"  {shlex.quote(str(folder))}  ({outline.launched}, with {differences})")
    lines.append("To train it as it stands, keeping whatever has finished:")
    lines.append(f"  python -m harness.launch {typed}")
    raise HarnessError("\n".join(lines))


def _outlines_in(output: Location) -> dict[Location, Outline]:
    """The outline of each study in an output, by the folder that stands for it."""
    outlines: dict[Location, Outline] = {}
    for file in files_in(output / STUDIES):
        name, _, rest = file.partition("/")
        if _is_id(name) and rest == FILE and (outline := read_outline(output / STUDIES / name)):
            outlines[output / STUDIES / name] = outline
    top = read_outline(output)
    if top and output / study_folder(top.study) not in outlines:
        outlines[output] = top
    return outlines


def _differences(launched: Study, wanted: Study) -> str:
    """List the overrides that would make the wanted study the launched one."""
    theirs = _by_dotted_key(study_settings(launched))
    ours = _by_dotted_key(study_settings(wanted))
    overrides = []
    for key in theirs | ours:
        value = theirs.get(key)
        if value != ours.get(key):
            text = value if isinstance(value, str) else json.dumps(value)
            overrides.append(f"{key.removeprefix('recipe.')}={text}")
    if len(overrides) > MOST_DIFFERENCES:
        return f"{' '.join(overrides[:MOST_DIFFERENCES])} and {len(overrides) - MOST_DIFFERENCES} more"
    return " ".join(overrides)


def _by_dotted_key(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= _by_dotted_key(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _candidates(finished: Finished) -> list[list[CellFacts]]:
    """The cells of each different model that a study plans: its fusions, or its results if it fuses nothing."""
    planned = finished.stream_sets() or [[cell] for cell in finished.outline.cells if cell.role == "result"]
    different: dict[str, list[CellFacts]] = {}
    for cells in planned:
        experiment = finished.study.experiments[cells[0].experiment]
        members = [
            (cell.trial or str(cell.training), cell.recipe.train.ema, experiment.weight(cell.recipe.data.stream))
            for cell in cells
        ]
        different.setdefault(repr([sorted(members), experiment.fit_weights]), cells)
    return list(different.values())


def _choice_of_models(given: Location, finished: Finished, candidates: list[list[CellFacts]]) -> str:
    lines = [f"{given} has {len(candidates)} models. Name one:"]
    for cells in candidates[:MOST_LISTED]:
        cell = cells[0]
        file: Location | str = "not finished"
        if len(cells) == 1:
            point = cell.point
            if finished.record(cell):
                file = finished.output / finished.weights_file(cell)
        else:
            point = cell.point | {"data.stream": "fused"}
            if fusion := finished.fusion(cells):
                file = finished.output / fusion.models_file
        lines.append(f"  {file}  ({cell.experiment} {json.dumps(point, ensure_ascii=False)})")
    if len(candidates) > MOST_LISTED:
        lines.append("  ... and more, in the column `weights` of results.csv")
    return "\n".join(lines)
