"""How much of the machine each trial asks for."""

from typing import NamedTuple

from harness.config import Recipe
from harness.errors import HarnessError
from harness.study.plan import Key
from harness.study.spec import Resources
from harness.study.state import State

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


def cpu_trial_memory(recipe: Recipe, bodies: int, joints: int) -> int:
    features = recipe.train.batch_size * bodies * recipe.data.frames * joints * recipe.model.width
    return PROCESS_BYTES + BYTES_PER_FEATURE * features


def request(resources: Resources, machine: Machine, trials: int, trial_memory: int = PROCESS_BYTES) -> Request:
    """For each of `trials` that could run at once. `auto` runs as many side by side as fit, and shares out the cores.

    Separate trials use cores better than threads of one trial do.
    """
    gpu = float(machine.gpus > 0) if resources.gpu is None else resources.gpu
    room = machine.gpus * int(1 / gpu) if gpu else machine.memory // trial_memory
    side_by_side = max(1, min(trials, room, machine.cores))
    return Request(resources.cpu or machine.cores // side_by_side, gpu)


def requests(state: State, machine: Machine) -> dict[Key, Request]:
    """For each pending training. Those that wait for baselines share out the machine among themselves."""
    pending, made = state.pending(), {}
    for wave in (
        [key for key in pending if key in state.trials],
        [k for k in pending if k not in state.trials],
    ):
        for key in wave:
            store = state.stores[key.benchmark.dataset]
            bodies, joints = int(store.column("bodies").max()), len(store.manifest.layout.joints)
            memory = cpu_trial_memory(state.plan.trainings[key][0].recipe, bodies, joints)
            made[key] = request(state.plan.study.resources, machine, len(wave), memory)
    return made
