"""The state of a trial at the end of an epoch. The latest two are kept, so a damaged one costs one epoch."""

import io
import logging
import zlib
from typing import Any

import torch

from harness.artifacts import MIXED_CODE, Checkpoint, Epoch, Order, set_aside
from harness.config import Train
from harness.data.cache import Decoded
from harness.errors import HarnessError, require_known_version
from harness.files import write_bytes
from harness.fingerprints import Probe, code_fingerprint
from harness.study.code_checks import CodeChecks, Verdict
from harness.task import Task
from harness.training.learner import Learner
from harness.training.probe import probe_training
from harness.trial import Trial, decay_label

VERSION = 1
NEGLIGIBLE = 1e-6  # of an average, as the share of steps that it missed. That is about float32's rounding.

log = logging.getLogger(__name__)


class Checkpoints:
    """Finds the checkpoint that an order continues from, and writes the next ones.

    `trial` is the order's, with the EMA decays that can be continued. `postponed` are the others that it asks for.
    """

    def __init__(self, order: Order) -> None:
        self.order = order
        self.folder = order.folder
        self.trial: Trial = order.trial
        self.postponed: list[float] = []
        self.code = code_fingerprint()  # of whatever has trained the learner
        self.probe: Probe | None = None
        self._files = self.folder.checkpoints()
        self._sound: list[Checkpoint] = []
        self._caught_up: dict[float, int] = {}  # for each average that began late, the first epoch in which it counts
        self._content = self._read_latest()
        if self._content:
            self._settle_decays(self._content)

    def restore(self, learner: Learner, task: Task) -> list[Epoch]:
        """Load the checkpoint into a learner for `trial`. Returns the epochs already done."""
        if self.code != MIXED_CODE:
            self.probe = probe_training(self.trial.recipe, task)
        if self.probe:
            self.folder.save_probe(self.code, self.probe)
        if self._content is None:
            return []
        content, self._content = self._content, None
        try:
            _load(content["state"], learner)
        except (RuntimeError, ValueError):
            path = self.folder.unfinished / self._sound[0].name
            raise HarnessError(f"{path} does not fit this version's network. Use --retrain-old.") from None
        return [Epoch.model_validate(epoch) for epoch in content["history"]]

    def save(self, learner: Learner, history: list[Epoch]) -> None:
        content = {
            "version": VERSION,
            "state": {name: part.state_dict() for name, part in learner.stateful().items()},
            "history": [epoch.model_dump() for epoch in history],
            "caught_up": self._caught_up,
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)
        new = Checkpoint(len(history), self.code, zlib.crc32(buffer.getbuffer()))
        write_bytes(self.folder.unfinished / new.name, buffer.getbuffer())
        self._sound = [*self._sound[-1:], new]
        for spent in set(self._files) - set(self._sound):
            (self.folder.unfinished / spent.name).unlink(missing_ok=True)
        self._files = self._sound

    def without_young_averages(self, epoch: Epoch) -> Epoch:
        """Leave out the accuracy of each average that began late, and still depends on the steps that it missed."""
        top1 = {decay: top1 for decay, top1 in epoch.top1.items() if epoch.epoch >= self._caught_up.get(decay, 0)}
        return epoch.model_copy(update={"top1": top1})

    def _read_latest(self) -> dict[str, Any] | None:
        """Read the latest checkpoint that can be used. Those of code that was not kept move to `replaced`."""
        for file in reversed(self._files):
            verdict = self._verdict(file)
            if verdict in ("changed", "retrain"):
                log.warning("Its checkpoints are from other code, so they move to `replaced` and it starts over.")
                set_aside(self.order.output, self.folder.unfinished, file.name)
                self._files = []
                return None
            path = self.folder.unfinished / file.name
            try:
                data = path.read_bytes()
            except FileNotFoundError:  # a killed launch's trial can outlive it by a checkpoint
                continue
            if zlib.crc32(data) != file.checksum:
                log.warning(f"The checkpoint of epoch {file.epoch} is damaged, so that epoch is trained again.")
                continue
            content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            require_known_version(str(path), content["version"], VERSION)
            if verdict == "keep":
                self.code = MIXED_CODE
            self._sound = [file]
            return content
        return None

    def _verdict(self, file: Checkpoint) -> Verdict:
        if file.code == code_fingerprint():
            return "same"
        checks = CodeChecks(self.order.output, "keep" if self.order.keep_old else None, probe_training)
        return checks.of_checkpoint(self.trial, file, self._store()).verdict

    def _store(self) -> Decoded:
        return Decoded(self.trial.store, self.trial.fingerprint)

    def _settle_decays(self, content: dict[str, Any]) -> None:
        """Keep every average of the checkpoint, and add each new one that can forget the steps that it missed."""
        trial = self.order.trial
        saved = [float(name.removeprefix("ema")) for name in content["state"] if name.startswith("ema")]
        if any(0 in epoch["top1"] for epoch in content["history"]):
            saved.append(0.0)  # which is the network itself
        self._caught_up = content.get("caught_up", {})

        added = [decay for decay in trial.decays if decay not in saved]
        for decay in added:
            clips = self._store().counts(trial.recipe.data.split)[0] - len(trial.held_out)
            epoch = epoch_of_catching_up(trial.recipe.train, decay, len(content["history"]), clips)
            if epoch is not None:
                self._caught_up[decay] = epoch
                continue
            self.postponed.append(decay)
            log.warning(
                f"Too few steps are left for the added EMA decay {decay_label(decay)}. "
                "The training finishes with the decays that it has, and then runs again with all of them."
            )
        continued = [decay for decay in trial.decays if decay not in self.postponed] + saved
        if set(continued) != set(trial.decays):
            self.trial = trial.with_decays(continued)


def epoch_of_catching_up(train: Train, decay: float, epochs_done: int, clips: int) -> int | None:
    """Find the first epoch after which an average that begins now equals one that began with the training.

    Each step multiplies the share of all earlier steps by the decay. None if the training ends too soon.
    """
    steps = train.steps_per_epoch(clips)
    missed_share = 1.0
    for step in range(epochs_done * steps, train.epochs * steps):
        missed_share *= train.decay_at(decay, step)
        if missed_share < NEGLIGIBLE:
            return step // steps + 1
    return None


def _load(states: dict[str, Any], learner: Learner) -> None:
    # The settings are this run's: a trial may resume on another device, where the optimiser is not fused.
    states["optimizer"]["param_groups"] = learner.optimizer.state_dict()["param_groups"]
    for name, part in learner.stateful().items():
        state = states.get(name, states["network"])  # an added average begins at the trained weights
        if state:  # a loss scaler that was not in use has none
            part.load_state_dict(state)
