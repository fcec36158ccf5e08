"""What the check of the speed-ups found, kept for each kind of GPU, version of the software and shape of network."""

import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch
from pydantic import BaseModel, ValidationError

from harness.config import GpuSpeedup, Recipe
from harness.files import write_text
from harness.fingerprints import code_fingerprint, digest
from harness.machine import cache_folder
from harness.task import Task

DRIVER = Path("/proc/driver/nvidia/version")
RETRY_SECONDS = 24 * 3600  # a failure may have been the moment's, such as another user's taking the memory


class Measurement(BaseModel):
    """How one set of speed-ups did."""

    speedups: tuple[GpuSpeedup, ...]
    problem: str = ""  # empty if it agreed with plain torch
    seconds: float = 0  # for an optimiser step
    busy_seconds: float = 0  # of those, how long the GPU was running kernels
    checkpoint_seconds: float = 0
    peak_bytes: int = 0


class Verdict(BaseModel):
    version: int = 1
    measured_at: float  # Unix time
    measurements: list[Measurement]

    @property
    def best(self) -> Measurement:
        """The fastest that agreed. If none did, plain torch."""
        passed = [measurement for measurement in self.measurements if not measurement.problem]
        return min(passed, key=lambda measurement: measurement.seconds, default=Measurement(speedups=()))


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def verdict_file(recipe: Recipe, task: Task, device: torch.device, network_code: str | None = None) -> Path:
    """Trials that launch the same kernels on the same shapes share a file, whatever their seed, stream or rate."""
    recipe = recipe.resolved()
    model, train = recipe.model, recipe.train
    software = [
        code_fingerprint(),
        network_code,
        torch.__version__,
        version("triton") if find_spec("triton") else None,
        DRIVER.read_text() if DRIVER.exists() else None,
    ]
    network = model.model_dump(mode="json", exclude={"init"}) | {"drop_path": model.drop_path > 0}
    shape = [train.batch_size, train.accumulate, task.bodies, recipe.data.frames, len(task.layout.joints)]
    step = [train.precision, train.optimizer, train.clip_gradients > 0]
    return cache_folder() / "gpu" / f"{digest([device_name(device), software, network, shape, step])[:16]}.json"


def read_verdict(file: Path) -> Verdict | None:
    """None if the check has to be made, or made again."""
    try:
        verdict = Verdict.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    has_failures = any(measurement.problem for measurement in verdict.measurements)
    if has_failures and time.time() - verdict.measured_at > RETRY_SECONDS:
        return None
    return verdict


def write_verdict(file: Path, verdict: Verdict) -> None:
    write_text(file, verdict.model_dump_json())


def kernels_are_proved(recipe: Recipe, task: Task, device: torch.device) -> bool:
    """Whether a training on this machine has chosen the Triton kernels for this network and GPU."""
    verdict = read_verdict(verdict_file(recipe, task, device)) if device.type == "cuda" else None
    return verdict is not None and "kernels" in verdict.best.speedups
