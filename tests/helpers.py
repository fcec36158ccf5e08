"""Small recipes, studies and raw files."""

import csv
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from harness import launch as launcher
from harness.artifacts import Order, TrialFolder
from harness.cli.app import app
from harness.config import Recipe
from harness.data.cache import Decoded
from harness.data.prepare import Source, prepare
from harness.readers.synthetic import Synthetic
from harness.training.loop import train
from harness.trial import Trial

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
TINY = {
    "data": {"dataset": "toy", "split": "xsub", "frames": 6},
    "model": {"width": 4},
    "train": {"epochs": 1, "warmup_epochs": 0, "lr": 0.02, "batch_size": 48, "accumulate": 1},
}
SMALL_IMAGES = {"model.image_size": 16, "model.image_network": "test_resnet"}
OWN_NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self, settings, task):
        super().__init__()
        inputs, hidden = task.bodies * task.channels * len(task.layout.joints), settings.options.get("hidden", 4)
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, len(task.classes)))

    def forward(self, clips):
        return self.layers(clips.mean(dim=3).flatten(1))
"""


def recipe(changes=None):
    return Recipe.model_validate(TINY).changed(changes or {}).resolved()


def trial(store, changes=None, **fields):
    settings = recipe(changes)
    place = {"store": store.folder, "fingerprint": store.manifest.fingerprint}
    return Trial(**{"recipe": settings, "decays": (settings.train.ema,)} | place | fields)


def run(made, output, on_epochs=lambda epochs: None, **fields):
    """Train a trial here. Returns its folder."""
    order = Order(trial=made, output=output, **fields)
    train(order, on_epochs, torch.device("cpu"))
    return order.folder


def interrupt(made, output, after, **fields):
    """Train a trial up to an epoch."""

    def stop(epochs):
        if epochs[-1].epoch >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(made, output, stop, **fields)
    return TrialFolder(output, made.name)


def weights(output):
    """The content of every finished trial's weights, by path."""
    files = sorted(output.glob("trials/*/model*.safetensors"))
    return {str(f.relative_to(output)): {k: v.numpy().tobytes() for k, v in load_file(f).items()} for f in files}


def decoded(store):
    return Decoded(store.folder, store.manifest.fingerprint)


def write_study(folder, store=None, **sections):
    dataset = {"store": str(store.folder)} if store else {"format": "synthetic", "source": "subjects=6"}
    document = {"output": str(folder / "out"), "datasets": {"toy": dataset}, "recipe": TINY} | sections
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(json.dumps(document))
    return folder / "study.yaml"


def launch(study, *arguments):
    """In this process, and so never through Ray."""
    return CliRunner().invoke(launcher.app, [str(study), "--serial", *arguments], catch_exceptions=False)


def launch_json(study, *arguments):
    result = launch(study, "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def harness(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def status(study):
    return json.loads(harness("status", study, "--json").stdout)


def curves(run):
    """What TensorBoard's own reader finds in a run's folder: (step, value) pairs by tag, with nothing purged."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run), purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def until(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def result_rows(output):
    with (output / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def altered_store(folder, change):
    """The `store` fixture's clips, each with the fields that `change(clip)` returns."""

    class Altered(Synthetic):
        def read(self, part):
            return [replace(clip, **change(clip)) for clip in super().read(part)]

    return prepare(Source("synthetic", "subjects=6"), folder, Altered("subjects=6"))


def clips_of(store):
    """Each clip's points by id."""
    flat = np.concatenate(list(store.points()))
    joints = len(store.manifest.layout.joints)
    shapes = [(b, t, joints, 3) for b, t in zip(store.column("bodies"), store.column("frames"), strict=True)]
    pieces = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return {id: p.reshape(shape) for id, p, shape in zip(store.column("id"), pieces, shapes, strict=True)}


def person(frames, seed=0, width=0.2, height=1.0):
    """(frames, 25, 3): a cloud of joints, upright unless it is made wide."""
    points = np.random.default_rng(seed).uniform(-1, 1, (frames, 25, 3)) * (width, height, 0.1) + (0, 0, 3)
    return points.astype(np.float32)


def ntu_text(frames, number=str, newline="\n"):
    """A `.skeleton` file, from a {body id: (25, 3) points} for each frame."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body, joints in bodies.items():
            lines += [f"{72057594037931100 + body} 0 1 1 1 1 0 0.02 -0.1 2", "25"]
            rest = "277.4 191.8 NaN NaN -0.25 0.05 0.96 -0.06 2"
            lines += [f"{' '.join(map(number, joint))} {rest}" for joint in joints]
    return newline.join(lines) + newline


def write_ntu(folder, name, frames=3, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.skeleton"
    path.write_text(ntu_text([{1: pose} for pose in person(frames, seed)]))
    return path


def table(output, name):
    """The rows of the report's one table whose name fits the pattern."""
    [path] = output.glob(f"tables/{name}.csv")
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
