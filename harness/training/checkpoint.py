"""The state of a trial at the end of its latest epoch."""

import pickle
from pathlib import Path

import torch

from harness.artifacts import Epoch, code_fingerprint
from harness.errors import HarnessError, require_known_version
from harness.files import atomic
from harness.training.learner import Learner

VERSION = 1


def save(path: Path, learner: Learner, history: list[Epoch]) -> None:
    content = {
        "version": VERSION,
        "code": code_fingerprint(),
        "state": {name: part.state_dict() for name, part in learner.stateful().items()},
        "history": [epoch.model_dump() for epoch in history],
    }
    with atomic(path) as partial:
        torch.save(content, partial)


def restore(path: Path, learner: Learner) -> list[Epoch]:
    """The epochs already done. None count if the code has changed or a decay has been added since."""
    if not path.exists():
        return []
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise HarnessError(f"{path} is damaged. Delete it to start this trial over.") from None
    require_known_version(str(path), content["version"], VERSION)
    parts = learner.stateful()
    if content["code"] != code_fingerprint() or not parts.keys() <= content["state"].keys():
        return []
    # The settings are this run's: a trial may resume on another device, where the optimiser is not fused.
    content["state"]["optimizer"]["param_groups"] = learner.optimizer.state_dict()["param_groups"]
    for name, part in parts.items():
        if state := content["state"][name]:  # a loss scaler that was not in use has none
            part.load_state_dict(state)
    return [Epoch.model_validate(epoch) for epoch in content["history"]]
