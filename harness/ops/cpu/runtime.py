"""Compiling kernels, and handing tensors to them."""

import contextlib
import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from harness.machine import cache_folder
from harness.ops import compilation
from harness.ops.cpu.simd import LANES, renamed

type Array = NDArray[Any]  # float32, or bfloat16 as uint16

# Numba would notice a change only in a kernel's own file, and go on using code compiled from old helpers.
_HELPERS = ("simd.py", "runtime.py", "operands.py", "products.py", "columns.py", "../constants.py")
_SOURCES = b"".join((Path(__file__).parent / name).read_bytes() for name in _HELPERS)
_EDITION = f"{hashlib.sha256(_SOURCES).hexdigest()[:8]}x{LANES}"

# OpenMP comes first because it shares torch's threads. A second pool would fight them for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

if not numba.config.CACHE_DIR and not os.access(Path(__file__).parent, os.W_OK):
    numba.config.CACHE_DIR = str(cache_folder() / "kernels")

_caller = threading.local()  # Numba's thread count is set for each calling thread

# For functions that kernels call. Without reference counts, a view of an array costs nothing.
helper = numba.njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# The same for one task of a kernel, which may allocate.
task = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _CompilationClock(event.Listener):  # type: ignore[misc]
    """Times the compilation of each kernel, which includes that of its helpers."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].targetoptions.get("parallel"):
            compilation.announce()
            self.started = time.perf_counter()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"].targetoptions.get("parallel"):
            compilation.add_seconds(time.perf_counter() - self.started)


event.register("numba:compile", _CompilationClock())


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a `prange` loop on first use and caches it on disk. It then takes tensors, and torch's threads."""
    compiled = numba.njit(parallel=True, no_cfunc_wrapper=True)(renamed(function, _EDITION))
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()

    @functools.wraps(function)
    def run(*arguments: Any) -> None:
        _use_threads(torch.get_num_threads())
        compiled(*(as_array(value) if isinstance(value, Tensor) else value for value in arguments))

    return run


def _use_threads(count: int) -> None:
    if getattr(_caller, "threads", None) != count:
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(count)  # starting Numba's pool resets OpenMP's count
        _caller.threads = count


def as_array(tensor: Tensor) -> Array:
    """The same memory. Gradients must be off, as they are inside an autograd function."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def pad_rows(tensor: Tensor) -> Tensor:
    """A contiguous copy whose last axis is padded with zeros to whole vectors."""
    return F.pad(tensor, (0, -tensor.shape[-1] % LANES)).contiguous()


def share_count() -> int:
    """Into how many shares a kernel divides its work. One thread takes two, so that its sums equal two threads'."""
    return max(2, torch.get_num_threads())


@helper
def share_of_body(share: int, shares: int, body: int, bodies: int, parts: int) -> tuple[int, int]:
    """Where a share starts and stops among one body's parts. Shares are equal, even if there is only one body."""
    number: Any = np.int64(share)  # `prange` counts unsigned
    start = number * bodies * parts // shares - body * parts
    stop = (number + 1) * bodies * parts // shares - body * parts
    return max(start, 0), min(stop, parts)


@helper
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@task
def scratch(first: int, second: int, third: int) -> Array:
    """Zeros, with the last axis padded to whole vectors that do not straddle cache lines."""
    size = first * second * padded(third)
    memory = np.zeros(size + LANES, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % LANES
    return memory[start : start + size].reshape(first, second, padded(third))
