"""`harness init`: a study that suits a source's size, and for an unknown skeleton a draft of its layout."""

import itertools
import json
import math
import os
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.data import drafting
from harness.data.prepare import Source, prepare
from harness.data.screening import Found, screened
from harness.data.store import FILE, Store
from harness.errors import HarnessError
from harness.layouts import LAYOUTS, MEDIAPIPE_HAND
from harness.plain_yaml import read_yaml
from harness.readers import reader_for
from harness.readers.base import Options, Points
from harness.readers.detection import detect_format
from harness.readers.own import NeedsLayout, spread_sample
from harness.readers.poses import coordinates
from harness.skeleton import Layout, plain_name

STEPS = 1500  # that a small dataset is given, within the limits on epochs
FEWEST_EPOCHS, MOST_EPOCHS = 40, 150
LARGE = 5000  # training clips from which the paper's width and batch are used
DRAFT_CLIPS = 200

TEMPLATE = """\
# Sized by `harness init` for {train:,} training clips of about {length} frames, in {classes} classes.
output: {output}

datasets:
  {name}: {dataset}

recipe:
  data: {{dataset: {name}, split: {split}, frames: {frames}, normalise: size}}
  model: {{name: ma_stgcn, width: {width}}}
  train: {{epochs: {epochs}, lr: {lr}, batch_size: {batch}, accumulate: {accumulate}}}

experiments:
  main: {{grid: {{data.stream: [joint, joint_vel, bone, bone_vel]}}, fuse: true}}
"""


class Started(NamedTuple):
    store: Store
    drafted: Path | None  # the layout file, if one had to be guessed
    assumed: str | None  # the built-in layout, if it was chosen by the number of joints alone


def start(source: Source, study: Path) -> Started:
    """Write a study, and prepare its store where a launch will find it. `source.format` may be empty.

    Only new files and folders are written, and they are removed again if anything fails.
    """
    if os.path.lexists(study):
        raise HarnessError(f"{study} exists already. Name another file with --out, or delete it.")
    path = Path(source.source).expanduser()
    name = re.sub(r"[^a-z0-9]+", "_", plain_name(path.resolve().stem)).strip("_") or "data"
    drafted = None
    assumed = None
    with ExitStack() as undo:
        if (path / FILE).is_file() or path.name == FILE:
            _require_no_options(source)
            store = Store(path)
            output = _claim_output(study, name, undo)
            dataset = {"store": source.source}
        else:
            source = replace(source, format=source.format or detect_format(path))
            try:
                source.open()
            except NeedsLayout as unknown:
                assumed = _usual_layout(source, unknown)
                if not assumed:
                    drafted = study.with_name(f"{name}_layout.yaml")
                    _write_draft(source, unknown, drafted)
                    undo.callback(drafted.unlink)
                source = replace(source, layout=assumed or str(drafted))
            output = _claim_output(study, name, undo)
            store = prepare(source, output / "data" / f"{name}.store")
            dataset = {key: value for key, value in vars(source).items() if value}
        texts = {"name": name, "output": str(output), "dataset": dataset, "split": next(iter(store.manifest.splits))}
        quoted = {key: _yaml(value) for key, value in texts.items()}
        _write_new(study, TEMPLATE.format(**quoted, **_sizes(store)))
        undo.pop_all()
    return Started(store, drafted, assumed)


def _require_no_options(source: Source) -> None:
    given = [f"--{key.replace('_', '-')}" for key, value in vars(source).items() if value and key != "source"]
    if given:
        raise HarnessError(
            f"{source.source} is a store, which is used as it is. Leave out {' and '.join(given)}, "
            "or give its raw files."
        )


def _claim_output(study: Path, dataset: str, undo: ExitStack) -> Path:
    """Create a folder for the study's results that no other study has: results/NAME, or else results/NAME-2 and on."""
    name = dataset if study.stem == "study" else study.stem
    taken = _outputs_of_studies_in({Path(), study.parent})
    Path("results").mkdir(exist_ok=True)
    output = Path("results", name)
    for number in itertools.count(2):
        if output.resolve() not in taken:
            with suppress(FileExistsError):
                output.mkdir()
                break
        output = Path("results", f"{name}-{number}")
    undo.callback(shutil.rmtree, output)
    return output


def _outputs_of_studies_in(folders: set[Path]) -> set[Path]:
    """List the outputs that study files name, since a study keeps its own after that folder has been deleted."""
    outputs = set()
    for file in (file for folder in folders for suffix in ("yaml", "yml") for file in folder.glob(f"*.{suffix}")):
        with suppress(HarnessError, OSError):  # then it is no study
            document = read_yaml(file)
            if isinstance(document, dict) and "output" in document:
                outputs.add(Path(str(document["output"])).resolve())
    return outputs


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise HarnessError(f"{path} exists already. Name another file with --out.") from None


def _yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    is_word = re.fullmatch(r"[a-z][\w./-]*", str(value), re.ASCII) and value not in ("null", "true", "false")
    return str(value) if is_word else json.dumps(value, ensure_ascii=False, default=str)


def _sizes(store: Store) -> dict[str, float]:
    """Choose the recipe's numbers by the number and the length of the training clips."""
    split = next(iter(store.manifest.splits))
    train, test = store.counts(split)
    if train < 2 or not test:
        raise HarnessError(f"A study needs training and test clips, and the data has {train} and {test}.")
    length = int(np.median(store.column("frames")[store.rows(split, "train")]))
    large = train >= LARGE
    batch = 16 if train >= 64 else 8
    accumulate = 2 if large else 1
    steps = max(1, train // (batch * accumulate))
    return {
        "train": train,
        "length": length,
        "classes": len(store.manifest.classes),
        "frames": min(64 if large else 32, max(8, 8 * round(length / 8))),
        "width": 64 if large else 32,
        "epochs": 65 if large else min(MOST_EPOCHS, max(FEWEST_EPOCHS, 10 * math.ceil(STEPS / steps / 10))),
        "lr": 0.1 * batch * accumulate / 32,
        "batch": batch,
        "accumulate": accumulate,
    }


def _sample_poses(source: Source, layout: Layout) -> Points:
    """Read some of the source's poses (poses, joints, axes), with two axes if they are 2D."""
    reader = reader_for(source.format)(source.source, Options(layout=layout, people=source.people, third=source.third))
    entries = screened(reader, list(spread_sample(reader.parts, DRAFT_CLIPS)), source.skip_bad)
    clips = itertools.islice((entry for entry in entries if isinstance(entry, Found)), DRAFT_CLIPS)
    poses = [clip.points[0, :: max(1, clip.points.shape[1] // 10)] for clip in clips]
    if not poses:
        raise HarnessError(f"{source.source} has no usable clip.")
    return coordinates(np.concatenate(poses), reader.planar)


def _usual_layout(source: Source, unknown: NeedsLayout) -> str | None:
    """For nameless joints, find the built-in layout with as many whose bones are steady in the data."""
    if unknown.named:
        return None
    misfits = {}
    for name, layout in LAYOUTS.items():
        if len(layout.joints) == len(unknown.joints):
            misfits[name] = drafting.misfit(layout, _sample_poses(source, layout))
    fitting = [name for name, misfit in misfits.items() if misfit <= drafting.STEADY]
    return min(fitting, key=lambda name: misfits[name], default=None)


def _write_draft(source: Source, unknown: NeedsLayout, path: Path) -> None:
    if os.path.lexists(path):
        raise HarnessError(f"{path} exists already. Use it with --layout {path}, or delete it.")
    first, *others = unknown.joints
    any_tree = Layout(name="draft", centre=first, joints={first: None} | dict.fromkeys(others, first))
    poses = _sample_poses(source, any_tree)
    if not unknown.named:
        _require_one_person(source, poses)
    lines = [
        "# Guessed from the joints' names, and from which joints keep their distance. Check it with `harness show`.",
        "# After correcting it, delete the study file and run `harness init` with --layout to look again.",
        f"up: {drafting.draft_up(unknown.joints, poses)}",
        "joints:  # each with its parent",
    ]
    for joint, parent in drafting.draft_parents(unknown.joints, poses).items():
        lines.append(f"  {_yaml(joint)}: {_yaml(parent) if parent else 'null'}")
    _write_new(path, "\n".join(lines) + "\n")


def _require_one_person(source: Source, poses: Points) -> None:
    """Refuse to draft one skeleton from the joints of two people, one after the other. Two hands are one skeleton."""
    for layout in LAYOUTS.values():
        joints = len(layout.joints)
        if layout == MEDIAPIPE_HAND or poses.shape[1] != 2 * joints:
            continue
        first, second = poses[:, :joints], poses[:, joints:]
        people = [first] if np.isnan(second).all() else [first, second]
        if all(drafting.misfit(layout, person) <= drafting.STEADY for person in people):
            raise HarnessError(
                f"{source.source} has {2 * joints} joints, which look like two people of {layout}. Give each person "
                "rows of their own, or in arrays a first axis. If it is one skeleton, describe it with --layout."
            )
