"""Finding out whether a GPU works. `torch.cuda.device_count()` also counts cards that torch cannot use.

`python -m harness.gpu.devices INDEX` prints what is wrong with one, and its free memory.
"""

import functools
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from harness.machine import python_module

LEAST_FREE_BYTES = 2**30
LEAST_FREE_SHARE = 0.1
SURVEY_SECONDS = 120
DRIVER_FOR_CUDA = {"12": 525, "13": 580}  # the oldest driver series for each major version

log = logging.getLogger(__name__)


def problem_with(device: torch.device) -> str:
    """Why no trial should start on this GPU, to follow its name in a sentence. Empty if there is no reason."""
    if torch.version.cuda is None and torch.version.hip is None:
        return "cannot be used, because this torch is not a CUDA build."
    try:
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        if free < max(LEAST_FREE_BYTES, LEAST_FREE_SHARE * total):
            return f"is full: other processes leave {free / 2**30:.1f} of its {total / 2**30:.0f} GiB free."
        ones = torch.ones(1, 8, 8, 8, device=device)
        torch.nn.functional.conv2d(ones @ ones, ones).item()  # one call each of cuBLAS and cuDNN
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        if "out of memory" in cause:
            return "is full: other processes have taken all its memory."
        return f"cannot be used: {cause}. {_requirements()}"
    return ""


def _requirements() -> str:
    cuda = str(torch.version.cuda)
    series = DRIVER_FOR_CUDA.get(cuda.partition(".")[0])
    driver = f"an NVIDIA driver of series {series} or later" if series else f"a driver for CUDA {cuda}"
    architectures = str(torch._C._cuda_getArchFlags()).split()  # the public list is empty while CUDA is unavailable
    return (
        f"Torch {torch.__version__} needs {driver}, a card of {architectures[0]} or later, "
        "and no other cuDNN on LD_LIBRARY_PATH."
    )


def is_mostly_taken(device: torch.device) -> bool:
    """Whether other processes hold more than half of this GPU's memory."""
    free, total = torch.cuda.mem_get_info(device)
    return total - free - torch.cuda.memory_reserved(device) > total / 2


class Gpu(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES has it
    problem: str
    free_bytes: int = 0


@functools.cache
def survey() -> list[Gpu]:
    """Try each GPU, and hide the broken and the full ones from this process and its children."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    with ThreadPoolExecutor() as threads:
        gpus = list(threads.map(_try_in_child, range(count), names))
    for gpu in gpus:
        if gpu.problem:
            log.warning(f"GPU {gpu.name} {gpu.problem} It is left out.")
    if any(gpu.problem for gpu in gpus):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.name for gpu in gpus if not gpu.problem)
    return gpus


def _try_in_child(index: int, name: str) -> Gpu:
    """A broken card can crash or hang whoever touches it, and a working one would keep memory for this process."""
    try:
        child = python_module(__name__, str(index), seconds=SURVEY_SECONDS)
    except subprocess.TimeoutExpired:
        return Gpu(name, f"did not answer within {SURVEY_SECONDS} s.")
    if child.returncode:
        return Gpu(name, f"crashed the process that tried it, with exit code {child.returncode}.")
    return Gpu(name, *json.loads(child.stdout))


def main(index: int) -> None:
    device = torch.device("cuda", index)
    problem = problem_with(device)
    free_bytes = 0 if problem else torch.cuda.mem_get_info(device)[0]
    print(json.dumps([problem, free_bytes]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
