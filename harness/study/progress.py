"""How far a launch has come, as it shows that itself and as it leaves it in `status.json` for other shells."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel

from harness.artifacts import Epoch, read_versioned
from harness.background import repeating
from harness.errors import HarnessError
from harness.files import Location, write_text
from harness.locks import has_writer

VERSION = 1
FILE = "status.json"
SECONDS = 2  # between looks at whether the file is due to be written

Stage = Literal["waiting", "queued", "running", "interrupted", "finished", "stopped", "failed"]
ENDED: tuple[Stage, ...] = ("finished", "stopped", "failed")


class Progress(BaseModel):
    """Of one trial."""

    label: str
    epochs: int
    trial: str = ""  # its name, once that is known
    state: Stage = "waiting"
    epoch: int = 0
    loss: float | None = None
    top1: float | None = None  # at the latest evaluation
    held_out: bool = False  # whether that is on held-out clips
    candidate: bool = False  # of a search, and so never a result
    where: str = ""
    restarts: int = 0
    note: str = ""  # why it failed, or was restarted
    epoch_seconds: float | None = None
    share: float = 1  # of its remaining epochs, that it is likely to run: a search stops most of its candidates
    heard: float = 0  # Unix time of its latest report

    def note_epoch(self, epoch: Epoch) -> None:
        # A running mean that soon forgets the first epoch, and any slower machine that the trial has left.
        before = self.epoch_seconds if self.epoch_seconds and epoch.epoch > 2 else epoch.seconds
        self.epoch_seconds = 0.7 * before + 0.3 * epoch.seconds
        self.epoch, self.loss, self.heard = epoch.epoch, epoch.loss, time.time()
        self.top1 = next(iter(epoch.top1.values()), self.top1)

    def seconds_left(self, usual_epoch: float | None = None) -> float | None:
        epoch = self.epoch_seconds or usual_epoch
        if epoch is None or self.state in ENDED:
            return None
        into_epoch = min(epoch, max(0, time.time() - self.heard)) if self.state == "running" else 0
        return max(0, self.share * (self.epochs - self.epoch) * epoch - into_epoch)


class Status(BaseModel):
    version: int = VERSION
    title: str
    running: bool = True
    lanes: int = 1  # how many trials run at once
    trials: list[Progress]

    def seconds_left(self) -> float | None:
        """Trials that have not started are taken to be as fast as those that have."""
        timed = [trial.epoch_seconds for trial in self.trials if trial.epoch_seconds]
        if not timed or not self.running:
            return None
        left = [trial.seconds_left(sum(timed) / len(timed)) or 0 for trial in self.trials]
        return max([sum(left) / self.lanes, *left])

    def ended(self) -> "Status":
        """As it is once its launch has gone."""
        trials = [
            trial
            if trial.state in ENDED
            else trial.model_copy(update={"state": "interrupted" if trial.epoch else "waiting", "where": ""})
            for trial in self.trials
        ]
        return self.model_copy(update={"running": False, "trials": trials})


def _read(output: Location) -> Status | None:
    return read_versioned(output / FILE, Status, "launch the study again")


def read_status(output: Location) -> tuple[Status | None, bool]:
    """The latest status, and whether a launch is alive. One that was killed could not say that it had ended."""
    status, alive = _read(output), has_writer(output)
    return status if alive or status is None else status.ended(), alive


def close_last_status(output: Location) -> None:
    """For a new launch, so that its predecessor's trials do not seem to run while it prepares."""
    try:
        if (status := _read(output)) and status.running:
            write_text(output / FILE, status.ended().model_dump_json())
    except HarnessError:
        (output / FILE).unlink(missing_ok=True)


@contextmanager
def publishing(output: Location, current: Callable[[], Status]) -> Iterator[None]:
    written = None

    def write(status: Status) -> None:
        nonlocal written
        if (text := status.model_dump_json()) != written:
            write_text(output / FILE, text)
            written = text

    write(current())
    with repeating(lambda: write(current()), SECONDS, last=lambda: write(current().ended())):
        yield
