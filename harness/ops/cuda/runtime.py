"""Launching kernels, and the small pieces that all of them use."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.machine import usable_cores

SMALLEST_DOT = 16  # of each side of a matrix product's tile
OPTIONS = {"enable_fp_fusion": True}  # Triton's default depends on its version

_only_compiling = ContextVar("only_compiling", default=False)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first tensor. Meta tensors have no values, so there it does nothing."""
    first = next(argument for argument in arguments if isinstance(argument, Tensor))
    if not first.is_meta:
        with torch.cuda.device_of(first):
            kernel.run(*arguments, grid=grid, warmup=_only_compiling.get(), **OPTIONS, **constants)


@contextmanager
def only_compiling() -> Iterator[None]:
    """Inside, kernels are compiled on all cores instead of being run, so every result is garbage."""
    token = _only_compiling.set(True)
    try:
        with (
            torch.autograd.set_multithreading_enabled(False),  # so that backward passes see this context
            ThreadPoolExecutor(usable_cores()) as threads,
            triton.AsyncCompileMode(threads),
        ):
            yield
    finally:
        _only_compiling.reset(token)


def block_size(count: int, least: int = 1, most: int = 2**30) -> int:
    """The power of two that covers `count`, within limits."""
    return max(least, min(1 << (count - 1).bit_length(), most))


def blocks(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return (count + size - 1) // size


def floats(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised float32 tensor on the device of `like`."""
    return torch.empty(shape, dtype=torch.float32, device=like.device)


def total(partials: Tensor) -> Tensor:
    """The sum over the first axis, which takes no kernel if there is only one part."""
    return partials[0] if len(partials) == 1 else partials.sum(dim=0)


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, sums: tl.tensor) -> tl.tensor:
    """sums + left @ right. In float32, three tensor-core products give nearly all of float32's digits."""
    return tl.dot(left, right, sums, input_precision="tf32x3")


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    """ReLU, which lets NaN through."""
    return tl.where(x < 0, 0.0, x)


@triton.jit
def load_floats(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """As float32, with zeros where the mask is false."""
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)
