"""How much of a machine each trial asks for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.catalogue import HEATMAP_FRAMES, HEATMAP_SIDE, IMAGE_SIDE
from harness.config import Recipe
from harness.errors import HarnessError
from harness.study.plan import Key
from harness.study.spec import BASELINES, Resources
from harness.study.state import State
from harness.study.workload import Workload, workload

# A generous fit to the peak memory of CPU trials: a fixed part, and one that grows with the features.
PROCESS_BYTES = 900 * 2**20
BYTES_PER_FEATURE, BYTES_PER_VOXEL, BYTES_PER_PIXEL = 400, 36, 10_000


class Machine(NamedTuple):
    cores: int
    gpus: int
    memory: int  # bytes


class Request(NamedTuple):
    cpu: int
    gpu: float


def peak_memory(recipe: Recipe, work: Workload) -> int:
    model, frames, joints = recipe.model, recipe.data.frames, len(work.layout.joints)
    if model.name == "pose_c3d":
        clip = (
            BYTES_PER_VOXEL
            * min(frames, HEATMAP_FRAMES)
            * (model.image_size or HEATMAP_SIDE) ** 2
            * (model.width + joints)
        )
    elif model.name == "clip_cnn":
        clip = BYTES_PER_PIXEL * (model.image_size or IMAGE_SIDE) ** 2
    else:
        clip = BYTES_PER_FEATURE * math.ceil(work.bodies) * frames * joints * model.width
    return PROCESS_BYTES + recipe.train.batch_size * clip


def _gpu_share(resources: Resources, machines: Sequence[Machine]) -> float:
    return float(any(machine.gpus for machine in machines)) if resources.gpu is None else resources.gpu


def suitable(resources: Resources, machines: Sequence[Machine], cluster: bool = False) -> list[Machine]:
    """Those that can run a trial. Ray would wait for ever for a request that none can meet."""
    if not machines:
        raise HarnessError("The cluster has no node with cores for trials. Join a worker, and launch again.")
    if _gpu_share(resources, machines):
        machines = [machine for machine in machines if machine.gpus]
    if not machines:
        raise HarnessError(
            f"resources.gpu asks for {resources.gpu:g} of a GPU for each trial, and "
            f"{'the cluster offers no GPU' if cluster else 'torch finds no GPU here'}. "
            "Set resources.gpu=auto to train on the CPU, or check the driver and that torch is a CUDA build."
        )
    if (resources.cpu or 1) > (most := max(machine.cores for machine in machines)):
        raise HarnessError(
            f"resources.cpu asks for {resources.cpu} cores for each trial, and "
            f"{'the largest suitable node' if cluster else 'this machine'} has {most}. "
            "Lower it, or set resources.cpu=auto."
        )
    return [machine for machine in machines if machine.cores >= (resources.cpu or 1)]


def request(
    resources: Resources, machines: Sequence[Machine], trials: int, trial_memory: int, trials_per_gpu: int = 1
) -> Request:
    """For each of `trials` that could run at once. `auto` runs as many together as fit, and shares out the cores.

    Separate trials use cores better than threads of one trial do. Among unequal machines, a trial asks for no more
    cores than leave every GPU in use. Up to `trials_per_gpu` share a GPU, but only if none would then be idle.
    """
    gpu = _gpu_share(resources, machines)
    if gpu and resources.gpu is None:
        gpus = sum(machine.gpus for machine in machines)
        gpu = 1 / max(1, min(trials_per_gpu, trials // gpus))
    rooms = [max(1, min(m.cores, m.gpus * int(1 / gpu) if gpu else m.memory // trial_memory)) for m in machines]
    shares = (m.cores // math.ceil(room * min(1, trials / sum(rooms))) for m, room in zip(machines, rooms, strict=True))
    return Request(resources.cpu or min(shares), gpu)


def side_by_side(request: Request, machine: Machine) -> int:
    by_cores = machine.cores // request.cpu
    return min(by_cores, machine.gpus * int(1 / request.gpu)) if request.gpu else by_cores


class Allocation:
    """The pending work in waves, each of which shares out the machines among its own trials."""

    def __init__(self, state: State, machines: Sequence[Machine], serial: bool) -> None:
        self.state, self.machines, self.serial = state, machines, serial
        pending, undecided = state.pending(), state.undecided()
        baselines = {key.benchmark for key in pending if state.plan.trainings[key][0].experiment == BASELINES}
        self.later = [
            key for key in pending if (key.weighted and key.benchmark in baselines) or state.awaits_search(key)
        ]
        self.first = [key for key in pending if key not in self.later]
        self._at_first = len(self.first) + sum(contest.at_once for contest in undecided)
        self.trainings = len(pending) + sum(contest.undrawn + len(contest.open_entries()) for contest in undecided)
        self.trials_per_gpu = 1  # until a measurement says that more pay

    def request(self, key: Key, recipe: Recipe, candidate: bool = False) -> Request:
        memory = peak_memory(recipe, workload(self.state, key))
        trials = 1 if self.serial else len(self.later) if key in self.later and not candidate else self._at_first
        return request(self.state.plan.study.resources, self.machines, max(1, trials), memory, self.trials_per_gpu)

    def lanes(self, request: Request) -> int:
        return 1 if self.serial else sum(side_by_side(request, machine) for machine in self.machines)
