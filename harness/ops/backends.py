"""Which implementation of an operator runs, and how kernels are registered with `torch.library`.

`HARNESS_KERNELS=0` forces plain torch. `HARNESS_KERNELS=triton` forces the GPU's kernels on any device, for Triton's
interpreter and for counting on meta tensors.
"""

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

type Backend = Literal["plain", "numba", "triton"]

CPU_HAS_VECTORS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
NUMBA_DTYPES = (torch.float32, torch.bfloat16)
TRITON_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Switches:
    plain: bool = os.environ.get("HARNESS_KERNELS") == "0"
    triton_everywhere: bool = os.environ.get("HARNESS_KERNELS") == "triton"
    triton_on_gpu: bool = False  # off until a check has proved the kernels on this card


switches = Switches()
_library = torch.library.Library("harness", "DEF")


@contextmanager
def switched(**changes: bool) -> Iterator[None]:
    global switches
    before = switches
    switches = replace(before, **changes)
    try:
        yield
    finally:
        switches = before


def plain_torch() -> AbstractContextManager[None]:
    """Run every operator in plain torch."""
    return switched(plain=True)


def gpu_kernels(enabled: bool = True) -> AbstractContextManager[None]:
    """Run operators on CUDA tensors as Triton kernels. Their backward passes follow, even outside the context."""
    return switched(triton_on_gpu=enabled)


def backend_for(x: Tensor) -> Backend:
    """The implementation that takes this tensor. A graph that is being traced stays in plain torch."""
    if torch.compiler.is_compiling() or switches.plain:
        return "plain"
    if switches.triton_everywhere or (x.is_cuda and switches.triton_on_gpu):
        return "triton" if x.dtype in TRITON_DTYPES else "plain"
    if x.is_cpu and CPU_HAS_VECTORS and x.dtype in NUMBA_DTYPES:
        return "numba"
    return "plain"


def register(module: str, schema: str) -> Callable[..., Any]:
    """Define `torch.ops.harness.<name>`, and back it with that function of `cpu/<module>` and of `cuda/<module>`.

    Those modules load on first use, so that a GPU needs no Numba and a CPU no Triton.
    """
    name = _library.define(schema)

    @functools.cache
    def implementation(package: str) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"harness.ops.{package}.{module}"), name)

    def on_cpu(*arguments: Any) -> Any:
        return implementation("cuda" if switches.triton_everywhere else "cpu")(*arguments)

    def on_gpu(*arguments: Any) -> Any:
        return implementation("cuda")(*arguments)

    _library.impl(name, on_cpu, "CPU")
    _library.impl(name, on_gpu, "CUDA")
    _library.impl(name, on_gpu, "Meta")  # allocates the results and launches nothing
    return getattr(torch.ops.harness, name).default
