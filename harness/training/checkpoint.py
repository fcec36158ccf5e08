"""The state of a trial at the end of an epoch. The latest two are kept, so a damaged one costs one epoch."""

import io
import logging
import zlib
from typing import Any

import torch

from harness.artifacts import MIXED_CODE, Checkpoint, Epoch, Order
from harness.errors import HarnessError, require_known_version
from harness.files import write_bytes
from harness.fingerprints import code_fingerprint
from harness.training.learner import Learner

VERSION = 1

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, order: Order, learner: Learner) -> None:
        self.order, self.folder, self.learner = order, order.folder, learner
        self.code = code_fingerprint()  # of whatever has trained the learner
        self._files = self.folder.checkpoints()
        self._sound: list[Checkpoint] = []

    def save(self, history: list[Epoch]) -> None:
        content = {
            "version": VERSION,
            "state": {name: part.state_dict() for name, part in self.learner.stateful().items()},
            "history": [epoch.model_dump() for epoch in history],
        }
        torch.save(content, buffer := io.BytesIO())
        new = Checkpoint(len(history), self.code, zlib.crc32(buffer.getbuffer()))
        write_bytes(self.folder.unfinished / new.name, buffer.getbuffer())
        self._sound = [*self._sound[-1:], new]
        for spent in set(self._files) - set(self._sound):
            (self.folder.unfinished / spent.name).unlink(missing_ok=True)
        self._files = self._sound

    def restore(self) -> list[Epoch]:
        """The epochs already done, by the latest checkpoint that can be used."""
        for file in reversed(self._files):
            if file.code != self.code and not self.order.keep_old:
                continue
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
            if not self.learner.stateful().keys() <= content["state"].keys():
                log.warning("An EMA decay has been added since its checkpoint, so it starts over.")
                break
            try:
                self._load(content["state"])
            except (RuntimeError, ValueError):
                raise HarnessError(f"{path} does not fit this version's network. Use --retrain-old.") from None
            self.code, self._sound = self.code if file.code == self.code else MIXED_CODE, [file]
            return [Epoch.model_validate(epoch) for epoch in content["history"]]
        return []

    def _load(self, states: dict[str, Any]) -> None:
        # The settings are this run's: a trial may resume on another device, where the optimiser is not fused.
        states["optimizer"]["param_groups"] = self.learner.optimizer.state_dict()["param_groups"]
        for name, part in self.learner.stateful().items():
            if states[name]:  # a loss scaler that was not in use has none
                part.load_state_dict(states[name])
