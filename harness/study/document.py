"""A study file as plain data: YAML, with `extends` and `KEY=VALUE` overrides applied."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.config import Recipe
from harness.errors import HarnessError, suggest
from harness.plain_yaml import parse_yaml, read_yaml

SHIPPED = Path(__file__).parents[1] / "configs"
OUTDATED = "This study changes the settings of another, whose note may no longer hold: "

Document = dict[str, Any]
log = logging.getLogger(__name__)


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    written = document = _read(path, ())
    for override in overrides:
        changes = _override(override, document)
        document = _changed(document, changes)
        _narrow_grids(document, changes)
    _require_known_datasets(document, written)
    return document


def _changed(base: Document, changes: Document) -> Document:
    """A note speaks of the settings that it was written with."""
    merged, note = merge(base, changes), base.get("note")
    differs = any(merged.get(key) != base.get(key) for key in ("recipe", "variants", "experiments"))
    if differs and note and isinstance(note, str) and "note" not in changes:
        merged["note"] = OUTDATED + note.removeprefix(OUTDATED)
    return merged


def _require_known_datasets(document: Document, written: Document) -> None:
    """A source alone cannot make a new dataset, so its name is mistyped."""
    datasets, known = document.get("datasets"), written.get("datasets")
    if isinstance(datasets, dict) and isinstance(known, dict):
        for name, dataset in datasets.items():
            if name not in known and isinstance(dataset, dict) and list(dataset) == ["source"]:
                raise HarnessError(f"The study has no dataset '{name}'. {suggest(name, map(str, known))}")


def merge(base: Document, changes: Document) -> Document:
    """Mappings merge, anything else replaces, and null removes what `base` has."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value)
        else:
            merged[key] = value
    return merged


def _or_shipped(path: Path) -> Path:
    """Where there is no folder `configs`, configs/NAME is the study of that name that comes with the package."""
    if path.parent.name != SHIPPED.name or path.parent.exists() or path.parent.parent.resolve() != Path.cwd():
        return path
    if (shipped := SHIPPED / path.name).is_file():
        log.warning(f"There is no folder `configs` here, so this is the study that comes with harness: {shipped}")
    return shipped


def _read(path: Path, extended_by: tuple[Path, ...]) -> Document:
    path = _or_shipped(path)
    if not path.is_file():
        asked = f", which {extended_by[-1]} extends," if extended_by else ""
        nearby = [str(other) for other in sorted((path if path.is_dir() else path.parent).glob("*.y*ml"))]
        cause = "is a folder" if path.is_dir() else "does not exist"
        hint = suggest(str(path), nearby) * bool(nearby)
        if (shipped := SHIPPED / path.name).is_file():
            hint = f"The one of that name that comes with harness is {shipped}"
        raise HarnessError(f"The study file {path}{asked} {cause}. {hint}")
    if any(path.samefile(other) for other in extended_by):
        raise HarnessError(f"{path} extends itself: {' > '.join(map(str, (*extended_by, path)))}")
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise HarnessError(f"{path} should hold keys and values: output, datasets and recipe at least.")
    _use_dotted_keys(document, str(path))
    parent = document.pop("extends", None)
    if parent is None:
        return document
    if not isinstance(parent, str):
        raise HarnessError(f"{path}: extends takes the path of one study file.")
    return _changed(_read(path.parent / Path(parent).expanduser(), (*extended_by, path)), document)


def _leaves(mapping: Document) -> Iterator[tuple[str, Any]]:
    """Each recipe setting by its dotted key, which has a section and a name."""
    for key, value in mapping.items():
        if isinstance(value, dict) and "." not in key:
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in value.items())
        else:
            yield key, value


def _members(mapping: Any) -> list[Document]:
    return [value for value in mapping.values() if isinstance(value, dict)] if isinstance(mapping, dict) else []


def _use_dotted_keys(document: Document, origin: str) -> None:
    """Variants, grids and ranges may nest their keys or dot them. One spelling lets the two merge."""
    experiments = _members(document.get("experiments"))
    grids = [experiment.get("grid") for experiment in experiments]
    grids += [e["search"].get("ranges") for e in experiments if isinstance(e.get("search"), dict)]
    for mapping in _members(document.get("variants")) + [grid for grid in grids if isinstance(grid, dict)]:
        dotted: Document = {}
        for key, value in _leaves(mapping):
            if key in dotted:
                raise HarnessError(f"{origin}: the key {key} is given twice in one variant, grid or search.")
            dotted[key] = value
        mapping.clear()
        mapping.update(dotted)


def _narrow_grids(document: Document, changes: Document) -> None:
    """A setting that every grid varies would ignore its override, so the grids take the value instead."""
    experiments = _members(document.get("experiments"))
    for key, value in _leaves(changes["recipe"]) if isinstance(changes.get("recipe"), dict) else ():
        if value is not None and all(isinstance(e.get("grid"), dict) and key in e["grid"] for e in experiments):
            for experiment in experiments:
                experiment["grid"] = experiment["grid"] | {key: [value]}
                if key == "data.stream":
                    experiment.update(fuse=False, weights={}, fit_weights=False)


def _override(override: str, document: Document) -> Document:
    key, _, text = (part.strip() for part in override.partition("="))
    if not key or not text:
        raise HarnessError(f"'{override}' should be KEY=VALUE, such as train.epochs=10.")
    if key.partition(".")[0] in Recipe.model_fields:
        key = f"recipe.{key}"
    if re.fullmatch(r"source|datasets\.[\w-]+", key) and not text.startswith(("{", "null")):
        raise HarnessError(f"{override}: the folder of a dataset is given as datasets.NAME.source=PATH.")
    for name, section in Recipe.model_fields.items():
        if key in getattr(section.annotation, "model_fields", ()):
            raise HarnessError(f"The override {override} needs its section: {name}.{override}")
    path: list[str] = []
    here: Any = document
    while key:
        # A name may itself contain dots, so one that the document already has is taken whole.
        known = [name for name in here if f"{key}.".startswith(f"{name}.")] if isinstance(here, dict) else []
        path.append(max(known, key=len, default=key.partition(".")[0]))
        here, key = here[path[-1]] if known else None, key[len(path[-1]) + 1 :]
    # A path is text, whatever YAML would make of `2024-01-31` or `run #2`.
    is_path = path[-1] in ("output", "source", "store", "exclude", "layout", "init") and text != "null"
    value: Any = text if is_path else parse_yaml(text, f"The override {override}")
    for name in reversed(path):
        value = {name: value}
    _use_dotted_keys(value, f"The override {override}")
    return value
