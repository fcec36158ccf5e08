"""How much of the machine each trial asks for."""

import math
from typing import NamedTuple

from harness.errors import HarnessError
from harness.study.plan import Key
from harness.study.spec import BASELINES, Resources
from harness.study.state import State
from harness.study.workload import workload

# A generous fit to the peak memory of CPU trials: a fixed part, and one that grows with the features.
PROCESS_BYTES = 600 * 2**20
BYTES_PER_FEATURE = 400


class Machine(NamedTuple):
    cores: int
    gpus: int
    memory: int  # bytes


class Request(NamedTuple):
    cpu: int
    gpu: float


def require_feasible(resources: Resources, machine: Machine) -> None:
    """Ray would wait for ever for a request that the machine cannot meet."""
    if resources.cpu and resources.cpu > machine.cores:
        raise HarnessError(
            f"resources.cpu asks for {resources.cpu} cores for each trial, and this machine has {machine.cores}. "
            "Lower it, or set resources.cpu=auto."
        )
    if resources.gpu and not machine.gpus:
        raise HarnessError(
            f"resources.gpu asks for {resources.gpu:g} of a GPU for each trial, and torch finds no GPU here. "
            "Set resources.gpu=auto to train on the CPU, or check the driver and that torch is a CUDA build."
        )


def request(resources: Resources, machine: Machine, trials: int, trial_memory: int) -> Request:
    """For each of `trials` that could run at once. `auto` runs as many together as fit, and shares out the cores.

    Separate trials use cores better than threads of one trial do.
    """
    gpu = float(machine.gpus > 0) if resources.gpu is None else resources.gpu
    room = machine.gpus * int(1 / gpu) if gpu else machine.memory // trial_memory
    together = max(1, min(trials, room, machine.cores))
    return Request(resources.cpu or machine.cores // together, gpu)


def side_by_side(request: Request, machine: Machine) -> int:
    by_cores = machine.cores // request.cpu
    return min(by_cores, machine.gpus * int(1 / request.gpu)) if request.gpu else by_cores


def waves(state: State) -> list[list[Key]]:
    """The pending trainings that can start now, then those that wait for baselines."""
    pending = state.pending()
    baselines = {key.benchmark for key in pending if state.plan.trainings[key][0].experiment == BASELINES}
    later = [key for key in pending if key.weighted and key.benchmark in baselines]
    return [wave for wave in ([key for key in pending if key not in later], later) if wave]


def requests(state: State, machine: Machine, serial: bool) -> dict[Key, Request]:
    """For each pending training. Each wave shares out the machine among its own."""
    made = {}
    for wave in waves(state):
        for key in wave:
            recipe, work = state.plan.trainings[key][0].recipe, workload(state, key)
            poses = recipe.train.batch_size * math.ceil(work.bodies) * recipe.data.frames
            memory = PROCESS_BYTES + BYTES_PER_FEATURE * poses * len(work.layout.joints) * recipe.model.width
            made[key] = request(state.plan.study.resources, machine, 1 if serial else len(wave), memory)
    return made
