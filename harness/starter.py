"""`harness init`: a study that suits a source's size, and for an unknown skeleton a draft of its layout."""

import itertools
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.data.prepare import Source, prepare
from harness.data.screening import Found, screened
from harness.data.store import FILE, Store
from harness.errors import HarnessError
from harness.files import write_text
from harness.layouts import LAYOUTS
from harness.readers import reader_for
from harness.readers.base import Options
from harness.readers.detection import detect_format
from harness.readers.own import NeedsLayout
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
  data: {{dataset: {name}, split: {split}, frames: {frames}}}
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
    """Prepares the store where the study's launch will find it. `source.format` may be empty."""
    if study.exists():
        raise HarnessError(f"{study} exists already. Name another file with --out, or delete it.")
    path, drafted, assumed = Path(source.source).expanduser(), None, None
    name = re.sub(r"[^a-z0-9]+", "_", plain_name(path.resolve().stem)).strip("_") or "data"
    output = Path("results", study.stem if study.stem != "study" else name)
    if (path / FILE).is_file():
        store, dataset = Store(path), {"store": source.source}
    else:
        source = replace(source, format=source.format or detect_format(path))
        try:
            source.open()
        except NeedsLayout as unknown:
            if not (assumed := _usual_layout(source, unknown)):
                drafted = _draft_layout(source, unknown.joints, study.with_name(f"{name}_layout.yaml"))
            source = replace(source, layout=assumed or str(drafted))
        store = prepare(source, output / "data" / f"{name}.store")
        dataset = {key: value for key, value in vars(source).items() if value}
    texts = {"name": name, "output": str(output), "dataset": dataset, "split": next(iter(store.manifest.splits))}
    quoted = {key: _yaml(value) for key, value in texts.items()}
    write_text(study, TEMPLATE.format(**quoted, **_sizes(store)))
    return Started(store, drafted, assumed)


def _yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    is_word = re.fullmatch(r"[a-z][\w./-]*", str(value), re.ASCII) and value not in ("null", "true", "false")
    return str(value) if is_word else json.dumps(value, ensure_ascii=False, default=str)


def _sizes(store: Store) -> dict[str, float]:
    train, test = (store.rows(next(iter(store.manifest.splits)), side) for side in ("train", "test"))
    if len(train) < 2 or not len(test):
        raise HarnessError(
            f"A study needs training and test clips, and {store.folder} has {len(train)} and {len(test)}."
        )
    length, large = int(np.median(store.column("frames")[train])), len(train) >= LARGE
    batch, accumulate = (16 if len(train) >= 64 else 8), 1 + large
    steps = max(1, len(train) // (batch * accumulate))
    return {
        "train": len(train),
        "length": length,
        "classes": len(store.manifest.classes),
        "frames": min(64 if large else 32, max(8, 8 * round(length / 8))),
        "width": 64 if large else 32,
        "epochs": 65 if large else min(MOST_EPOCHS, max(FEWEST_EPOCHS, 10 * math.ceil(STEPS / steps / 10))),
        "lr": 0.1 * batch * accumulate / 32,
        "batch": batch,
        "accumulate": accumulate,
    }


def _sample(source: Source, joints: list[str]) -> tuple[np.ndarray, bool]:
    """Some poses (poses, joints, axes), and whether they are 2D. Any tree will do to read them."""
    star = Layout(name="draft", centre=joints[0], joints=dict.fromkeys(joints, joints[0]) | {joints[0]: None})
    reader = reader_for(source.format)(source.source, Options(layout=star, third=source.third))
    parts = reader.parts[:: max(1, len(reader.parts) // DRAFT_CLIPS)]
    clips = itertools.islice(
        (one for one in screened(reader, parts, source.skip_bad) if isinstance(one, Found)), DRAFT_CLIPS
    )
    poses = [clip.points[0, :: max(1, clip.points.shape[1] // 10), :, : 2 if reader.planar else 3] for clip in clips]
    if not poses:
        raise HarnessError(f"{source.source} has no usable clip.")
    return np.concatenate(poses), reader.planar


def _usual_layout(source: Source, unknown: NeedsLayout) -> str | None:
    """For nameless joints: the built-in with as many whose bones are about as steady as the best tree's."""
    fitting = [layout for layout in LAYOUTS.values() if len(layout.joints) == len(unknown.joints)]
    if unknown.named or not fitting:
        return None
    costs = _link_costs(_sample(source, unknown.joints)[0])
    joints = np.arange(len(costs))
    best = min(fitting, key=lambda layout: costs[joints, layout.parents()].sum())
    return best.name if costs[joints, best.parents()].sum() <= 1.6 * costs[joints, _tree(costs)].sum() else None


def _link_costs(poses: np.ndarray) -> np.ndarray:
    """Two joints on one bone are close, and stay equally far apart."""
    rows = []
    for joint in range(poses.shape[1]):
        distances = np.ma.masked_invalid(np.linalg.norm(poses - poses[:, joint, None], axis=-1))
        rows.append(distances.mean(axis=0) + 3 * distances.std(axis=0))
    costs = np.ma.stack(rows)
    return costs.filled(2 * costs.max() + 1) * ~np.eye(len(rows), dtype=bool)


def _tree(costs: np.ndarray) -> list[int]:
    """The cheapest one (Prim), as each joint's parent. It grows from the most central joint, which is its own."""
    root = int(costs.sum(axis=1).argmin())
    parents, nearest, joined = np.full(len(costs), root), costs[root].copy(), np.arange(len(costs)) == root
    while not joined.all():
        joint = int(np.where(joined, np.inf, nearest).argmin())
        joined[joint] = True
        closer = ~joined & (costs[joint] < nearest)
        parents[closer], nearest[closer] = joint, costs[joint][closer]
    return parents.tolist()


def _draft_layout(source: Source, joints: list[str], path: Path) -> Path:
    if path.exists():
        raise HarnessError(f"{path} exists already. Use it with --layout {path}, or delete it.")
    poses, planar = _sample(source, joints)
    tallest = "xyz"[int(np.nanmedian(np.fmax.reduce(poses, axis=1) - np.fmin.reduce(poses, axis=1), axis=0).argmax())]
    lines = [
        "# Guessed from which joints keep their distance. Check it with `harness show`.",
        "# After correcting it, delete the study file and run `harness init` with --layout to look again.",
        f"up: {'-y' if planar else tallest}",
        "joints:  # each with its parent",
        *(
            f"  {_yaml(joint)}: {'null' if joints[parent] == joint else _yaml(joints[parent])}"
            for joint, parent in zip(joints, _tree(_link_costs(poses)), strict=True)
        ),
    ]
    write_text(path, "\n".join(lines) + "\n")
    return path
