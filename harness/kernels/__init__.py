"""Numba kernels for the CPU: hand-written forward and backward passes of the layers' heavy steps.

Each stands in for a few lines of torch in `harness.models`, which GPUs and other processors run instead.
Each body is a task with sums of its own, which are then added in order, so a kernel's result is repeatable.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

ENABLED = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and os.environ.get("HARNESS_KERNELS") != "0"


@contextmanager
def switched_off() -> Iterator[None]:
    global ENABLED
    before, ENABLED = ENABLED, False
    try:
        yield
    finally:
        ENABLED = before


def handle(x: Tensor) -> bool:
    """Whether the kernels take this tensor. A graph that is being traced must stay in torch."""
    return x.is_cpu and ENABLED and x.dtype in (torch.float32, torch.bfloat16) and not torch.compiler.is_compiling()
