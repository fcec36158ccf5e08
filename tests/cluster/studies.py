"""The small study that the cluster tests and the soak run, and what they ask of its output."""

import json
import shutil

from tests.cluster.lab import SHARED
from tests.helpers import TINY, curves, launch_json, weights

STUDY = SHARED / "study.yaml"


def write_study(lab, seeds, epochs):
    """Returns the weights of an undisturbed serial run of it."""
    document = {
        "output": str(lab.folder / "undisturbed"),
        "datasets": {"toy": {"format": "synthetic", "source": "subjects=6"}},
        "recipe": TINY | {"train": TINY["train"] | {"epochs": epochs, "batch_size": 8}},
        "resources": {"cpu": 1},
        "experiments": {"seeds": {"grid": {"train.seed": list(range(seeds)), "train.ema": [0, 0.9]}}},
    }
    shutil.rmtree(lab.folder / "undisturbed", ignore_errors=True)
    (lab.shared / STUDY.name).write_text(json.dumps(document))
    launch_json(lab.shared / STUDY.name)
    return weights(lab.folder / "undisturbed")


def status(host, output):
    """As another shell gets it. A study that has not begun has no trials."""
    return json.loads(host.status_json(output) or '{"state": "none", "trials": []}')


def running(host, output):
    return [trial for trial in status(host, output)["trials"] if trial["state"] == "running"]


def fetched(host, output):
    """A copy of an output, outside the lab."""
    shutil.rmtree(host.disk / "fetched", ignore_errors=True)
    (host.disk / "fetched").mkdir()
    copy = "import sys, pyarrow.fs; pyarrow.fs.copy_files(sys.argv[1], '/srv/disk/fetched')"
    host.python("-c", copy, output).wait()
    return host.disk / "fetched"


def has_whole_curves(output, epochs):
    runs = list((output / "tensorboard").iterdir())
    steps = [[step for step, _ in curves(run)["train/loss"]] for run in runs]
    return steps == [list(range(1, epochs + 1))] * len(list(output.glob("trials/*/trial.json"))) != []
