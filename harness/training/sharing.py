"""How many trials to run on each of this machine's GPUs, by what the check of the speed-ups measured.

Processes take turns on a GPU. So a second trial pays only if the first leaves the GPU idle, as it does while it
launches small kernels or writes a checkpoint.
"""

import torch

from harness.gpu.devices import survey
from harness.gpu.verdicts import Measurement
from harness.study.resources import Allocation
from harness.training.speedups import find_verdict, steps_per_epoch

MOST_TRIALS_PER_GPU = 4
CONTEXT_BYTES = 2**30  # of a GPU's memory that a process takes besides its tensors
USABLE_SHARE = 0.9  # of the free memory


def share_gpus(allocation: Allocation) -> None:
    """Let the allocation put as many trials on a GPU as pay and fit for every pending trial."""
    state = allocation.state
    if state.undecided():  # a search may draw a larger network than any that can be measured now
        return
    free_bytes = min(gpu.free_bytes for gpu in survey() if not gpu.problem)
    trials = [state.order(key) for key in state.pending() if key in state.trials]
    count = min(MOST_TRIALS_PER_GPU, len(trials) // allocation.machines[0].gpus)
    for trial in trials:
        if count <= 1 or trial.gpu_speedups is not None:
            return
        verdict = find_verdict(trial, torch.device("cuda"), allocation.trainings)
        if verdict is None:
            return
        count = min(count, trials_per_gpu(verdict.best, steps_per_epoch(trial), free_bytes))
    allocation.trials_per_gpu = max(1, count)


def trials_per_gpu(measured: Measurement, steps: int, free_bytes: int) -> int:
    """How many trials with that many steps in an epoch keep one GPU busy, and fit."""
    if not measured.busy_seconds:
        return 1
    epoch_seconds = steps * measured.seconds + measured.checkpoint_seconds
    paying = round(epoch_seconds / (steps * measured.busy_seconds))
    fitting = int(USABLE_SHARE * free_bytes / (measured.peak_bytes + CONTEXT_BYTES))
    return max(1, min(paying, fitting))
