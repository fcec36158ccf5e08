"""Writes `version1.tar.xz`: a user's project as commit 6e21305 left it, with version 1 of every format.

Run it with that commit's code, not with today's:

    git worktree add ../harness-6e21305 6e21305
    PYTHONPATH=../harness-6e21305 HARNESS_KERNELS=0 python -P tests/released/make_project.py
"""

import contextlib
import json
import os
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from typer.testing import CliRunner

from harness import inference, launch
from harness.training.loop import Run

ARCHIVE = Path(__file__).absolute().with_name("version1.tar.xz")
CLASSES = ("bow", "kick", "wave")
POSE = np.array([[0, 1, 3], [0, 1.5, 3], [0, 1.7, 3], [-0.4, 1.2, 3], [0.4, 1.2, 3], [0, 0, 3]])

LAYOUT = """\
joints: {hip: null, neck: hip, head: neck, left_hand: neck, right_hand: neck, foot: hip}
"""

NETWORK = """\
from torch import nn

from own_layers import summarise


class Net(nn.Module):
    def __init__(self, settings, task):
        super().__init__()
        self.head = nn.Linear(task.bodies * task.channels * len(task.layout.joints), len(task.classes))

    def forward(self, clips):
        return self.head(summarise(clips))
"""

LAYERS = """\
def summarise(clips):
    return clips.std(dim=3).flatten(1)
"""

FINISHED = """\
output: finished
datasets:
  toy: {format: npy, source: clips, layout: stick.yaml, store: store}
recipe:
  data: {dataset: toy, split: default, frames: 8}
  model: {width: 4}
  train: {epochs: 3, warmup_epochs: 1, lr: 0.01, batch_size: 6, accumulate: 1, precision: fp32}
variants:
  lstm: {model.name: p_lstm, train.lr: 0.005}
  own: {model.name: "own_network:Net"}
experiments:
  main: {}
  streams: {grid: {variant: [lstm], data.stream: [joint, bone]}, fuse: true}
  own: {grid: {variant: [own]}}
"""

# That commit trained `p_lstm` with SGD above a learning rate of 0.01.
HIGH_RATE = """\
extends: finished.yaml
output: high_rate
recipe:
  model: {name: p_lstm}
  train: {lr: 0.02}
experiments: {streams: null, own: null}
"""

# The same training as `main` of the finished study, which therefore shows how it must end.
UNFINISHED = """\
extends: finished.yaml
output: unfinished
experiments: {streams: null, own: null}
"""


def write_clips() -> None:
    """In each class another joint moves. Every second clip has two people."""
    random = np.random.default_rng(0)
    for side, count in (("train", 4), ("test", 2)):
        for moving, name in enumerate(CLASSES, start=2):
            folder = Path("clips", side, name)
            folder.mkdir(parents=True)
            for number in range(count):
                people = 1 + number % 2
                frames = 7 + number
                points = POSE + random.normal(0, 0.02, (people, frames, *POSE.shape))
                points[:, :, moving, 2] += np.linspace(0, 0.5, frames)
                points[1:, :, :, 0] += 2
                np.save(folder / f"{name}{number}.npy", points.astype(np.float32))


def run_study(name: str, text: str, exit_code: int = 0) -> str:
    Path(name).write_text(text)
    result = CliRunner().invoke(launch.app, [name, "--serial", "--json"], catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result.stdout


def interrupt_study(name: str, text: str) -> None:
    """Press Ctrl-C in the second epoch."""
    train_epoch = Run.epoch

    def first_epoch_only(run, number):
        if number > 1:
            raise KeyboardInterrupt
        return train_epoch(run, number)

    with mock.patch.object(Run, "epoch", first_epoch_only):
        run_study(name, text, exit_code=130)


def write_project() -> None:
    write_clips()
    Path("stick.yaml").write_text(LAYOUT)
    Path("own_network.py").write_text(NETWORK)
    Path("own_layers.py").write_text(LAYERS)
    results = json.loads(run_study("finished.yaml", FINISHED))["results"]
    run_study("high_rate.yaml", HIGH_RATE)
    interrupt_study("unfinished.yaml", UNFINISHED)

    predictions = {}
    for result in results:
        path = f"finished/{result['weights']}"
        model = inference.load(path, network="own_network:Net")
        predictions[path] = {clip.id: clip.probabilities for clip in model.predict_files("clips/test")}
    Path("expected.json").write_text(json.dumps({"results": results, "predictions": predictions}))


def without_bytecode(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if entry.name.endswith("__pycache__"):
        return None
    return entry


def main() -> None:
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as cache, contextlib.chdir(project):
        os.environ["HARNESS_CACHE"] = cache
        write_project()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(".", filter=without_bytecode)


if __name__ == "__main__":
    main()
