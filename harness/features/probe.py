"""Seeded clips for probes, and the probe that tells whether a saved model still computes what it did."""

import copy
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from harness.config import Recipe
from harness.errors import HarnessError
from harness.features import Features
from harness.fingerprints import Probe, code_fingerprint
from harness.own_code import OwnCode, read_code, running_code
from harness.task import Task

CPU = torch.device("cpu")
LENGTHS = (23, 9, 14)  # of the seeded clips, in frames
OUTPUT_TOLERANCE = 1e-3  # a trained network magnifies the rounding of its preprocessing, which is in float32


class SeededClips(NamedTuple):
    raw: Tensor  # (N, M, longest, V, C)
    lengths: Tensor  # (N,)
    present: Tensor  # which of the N × M slots hold a body


def seeded_noise(name: str, *shape: int) -> Tensor:
    """Draw float64 numbers in [−1, 1) that depend only on `name`, whatever the processor and torch's version."""
    random = np.random.RandomState(zlib.crc32(name.encode()))  # the one generator whose stream NumPy has frozen
    return torch.as_tensor(random.uniform(-1, 1, shape), dtype=torch.float64)


def seeded_clips(task: Task, count: int, size: float = 1) -> SeededClips:
    """Make clips of drifting poses. The first has two people, if the task has room, and a joint that goes missing."""
    lengths = torch.tensor(LENGTHS[:count])
    joints = len(task.layout.joints)
    poses = seeded_noise("poses", count, task.bodies, 1, joints, task.channels)
    moves = seeded_noise("moves", count, task.bodies, max(LENGTHS), joints, task.channels)
    raw = size * (0.5 * poses + 0.05 * moves.cumsum(dim=2)).float()
    if task.planar:
        raw[..., 2] = 0.6 + 0.4 * moves[..., 2]  # the confidence

    occupied = torch.zeros(count, task.bodies, dtype=torch.bool)
    occupied[:, 0] = True
    occupied[0, :2] = True
    raw[~occupied] = torch.nan
    raw[0, 0, 5:12, -1] = torch.nan
    for clip, length in zip(raw, lengths, strict=True):
        clip[:, length:] = torch.nan
    return SeededClips(raw, lengths, occupied.flatten().nonzero().squeeze(1))


def take_probe(measure: Callable[[torch.dtype], Probe], recipe: Recipe) -> Probe | None:
    """Call `measure` in float64, which no fast kernel handles, with torch's generator seeded and then put back.

    A user's network may work only in float32, or not on a CPU at all. In that last case there is no probe.
    """
    for dtype in (torch.float64, torch.float32):
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(recipe.train.seed)
                return measure(dtype)
        except Exception:
            if not recipe.model.is_custom:
                raise
    return None


class SavedOutputs(BaseModel):
    """What a saved model records of the code that it was saved with."""

    version: int = 1
    code: str
    own_code: OwnCode | None
    probe: Probe | None


def record_outputs(network: nn.Module, recipe: Recipe, task: Task) -> str:
    """Probe a trained network. Returns the text to save with it."""
    own_code = running_code(recipe.model) if recipe.model.is_custom else None
    outputs = SavedOutputs(code=code_fingerprint(), own_code=own_code, probe=_probe_outputs(network, recipe, task))
    return outputs.model_dump_json()


def require_same_outputs(recorded: str, network: nn.Module, recipe: Recipe, task: Task, file: object) -> None:
    """Refuse a loaded model that today's code makes compute something else. Older files have nothing `recorded`."""
    if not recorded:
        return
    try:
        saved = SavedOutputs.model_validate_json(recorded)
    except ValidationError:
        raise HarnessError(f"{file} is damaged: its probe cannot be read.") from None
    own_code_changed = recipe.model.is_custom and read_code(recipe.model) != saved.own_code
    if not own_code_changed and saved.code == code_fingerprint():
        return

    if saved.probe is None:
        differs = own_code_changed
    else:
        probe = _probe_outputs(network, recipe, task)
        differs = probe is None or bool(saved.probe.differences(probe))
    if differs and own_code_changed:
        raise HarnessError(
            f"{file} no longer computes what it did when it was saved, since the code of {recipe.model.name} or of a "
            "module that it imports has changed. Restore that code, or train the model again."
        )
    if differs:
        raise HarnessError(
            f"{file} no longer computes what it did when it was saved, since the harness's code has changed. "
            "Use the version that saved it, or train the model again."
        )


def _probe_outputs(network: nn.Module, recipe: Recipe, task: Task) -> Probe | None:
    raw, lengths, present = seeded_clips(task, count=2, size=task.span or 1)
    clips = Features(task, recipe, CPU)(raw, lengths)

    @torch.no_grad()
    def measure(dtype: torch.dtype) -> Probe:
        copied = copy.deepcopy(network).to(CPU, dtype).eval()
        logits = copied(clips.to(dtype), present)
        return Probe(tolerance=OUTPUT_TOLERANCE, steps={"logits": logits.flatten().tolist()})

    return take_probe(measure, recipe)
