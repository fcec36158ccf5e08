"""`python -m tests.cluster.soak [--kills N] [--seed S]`: studies on a cluster, killed at random until they finish.

The seed fixes the faults and the pauses between them. What a fault interrupts depends on the machine.
"""

import contextlib
import itertools
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import typer

from harness.artifacts import Inventory
from tests.cluster.lab import ADDRESS, BUCKET, SHARED, Lab
from tests.cluster.studies import STUDY, fetched, has_whole_curves, status, write_study
from tests.helpers import weights

SEEDS, EPOCHS = 4, 25
LONGEST_PAUSE = 16  # seconds


class Soak:
    def __init__(self, lab, seed):
        self.lab, self.random, self.count = lab, random.Random(seed), Counter()
        self.expected = write_study(lab, SEEDS, EPOCHS)
        lab.storage()
        self.head, self._names = lab.head(), (f"worker{number}" for number in itertools.count())
        self.workers = [lab.worker(next(self._names), cpus=1) for _ in range(2)]

    def study(self, name, in_bucket):
        self.output = f"{BUCKET}/{name}" if in_bucket else str(SHARED / name)
        self.launch()
        self.note(self.driver_in_preparation)
        reported = []  # when, which trial, which epoch
        while self.lasts(self.random.uniform(0, LONGEST_PAUSE)):
            trials = status(self.head, self.output)["trials"]
            reported += [(time.time(), trial["trial"], trial["epoch"]) for trial in trials if trial["epoch"]]
            self.note(self.random.choice([self.trial, self.trial_in_checkpoint, self.node, self.driver]))
        self.launched.wait()
        copy = fetched(self.head, self.output)
        records = Inventory(copy).records
        self.count["studies"] += 1
        self.count["models"] += len(self.expected)
        self.count["models identical"] += sum(weights(copy).get(name) == one for name, one in self.expected.items())
        self.count["studies with whole curves"] += has_whole_curves(copy, EPOCHS)
        redone = {(trial, epoch) for at, trial, epoch in reported if records[trial].history[epoch - 1].ended > at}
        self.count["reported epochs that were trained again"] += len(redone)

    def launch(self):
        self.launched = self.head.launch(STUDY, f"output={self.output}", "--address", ADDRESS)

    def lasts(self, seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while self.launched.running and time.monotonic() < deadline and not until():
            time.sleep(0.001)
        return self.launched.running

    def note(self, fault):
        if kind := fault():
            self.count["kills"] += 1
            self.count[f"kills of {kind}"] += 1
            print(f"{self.count['kills']:3} {self.output}: {kind}", flush=True)

    def partials(self, pattern):
        """Files that are being written: in the shared folder, or on a node's disk on their way to the bucket."""
        disks = [host.disk for host in (self.head, *self.workers)]
        uploads = [disk / name for disk in disks for name in _listing(disk) if name.startswith("upload-")]
        folders = [*uploads, *self.lab.shared.glob("*/unfinished/*"), *self.lab.shared.glob("*/data/*")]
        return {folder / name for folder in folders for name in _listing(folder) if name.startswith(pattern)}

    def trial(self):
        pick, trials = self.random.random(), [process for worker in self.workers for process in worker.trials()]
        return trials and _kill(trials[int(pick * len(trials))]) and "a trial"

    def trial_in_checkpoint(self):
        trials = [process for worker in self.workers for process in worker.trials()]
        return trials and self.while_writing(
            ".epoch", lambda: [_kill(trial) for trial in trials], "trials", "checkpoint"
        )

    def node(self):
        self.workers.pop(self.random.randrange(2)).kill()
        self.workers.append(self.lab.worker(next(self._names), cpus=1))
        return "a node"

    def driver(self):
        self.launched.send()
        self.launched.wait(None)
        self.launch()
        return "the driver"

    def driver_in_preparation(self):
        return self.while_writing(".clips", self.launched.send, "the driver", "preparation", then=self.driver)

    def while_writing(self, pattern, kill, victim, moment, then=lambda: None):
        """It counts as a kill in that moment only if the half-written file is still there afterwards."""
        before = self.partials(pattern)
        if not self.lasts(30, until=lambda: self.partials(pattern) - before):
            return None
        kill()
        time.sleep(0.2)
        caught = self.partials(pattern) - before
        then()
        return f"{victim} in mid-{moment}" if caught else victim


def _listing(folder):
    with contextlib.suppress(FileNotFoundError):
        return os.listdir(folder)  # noqa: PTH208
    return []


def _kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False


def main(kills: int = 60, seed: int = 0):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        os.environ["HARNESS_CACHE"] = f"{folder}/cache"
        soak = Soak(lab, seed)
        while soak.count["kills"] < kills:
            soak.study(f"study{soak.count['studies']}", in_bucket=soak.count["studies"] % 2 == 1)
    count = soak.count
    print(
        *(f"{name}: {count[name]}" for name in sorted(count)),
        f"minutes: {(time.monotonic() - started) / 60:.0f}",
        sep="\n",
    )
    whole = count["models identical"] == count["models"] and count["studies with whole curves"] == count["studies"]
    raise typer.Exit(not whole or count["reported epochs that were trained again"] > 0)


if __name__ == "__main__":
    typer.run(main)
