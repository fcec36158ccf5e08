"""Memory for the large tensors of a step, reused from one step to the next.

The number of bodies changes with every batch. Left to malloc, these blocks of ever different sizes, with
small objects between them, fragment the heap to twice what is in use, and every new page costs a fault.
"""

import math
import threading
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

SMALLEST = 2**19  # bytes; below that, malloc does well
ARENA_BYTES = 2**30  # address space: only the pages that get used take memory
PAGE = 4096


class Arena:
    def __init__(self, size: int) -> None:
        memory = np.empty(size + PAGE, np.uint8)
        self.memory = memory[-memory.ctypes.data % PAGE :]
        self.ends: dict[int, int] = {}  # of the blocks in use, by their start

    def lend(self, size: int) -> NDArray[np.uint8] | None:
        """The first gap that fits. It is free again when the array returned is."""
        start = 0
        for taken, end in sorted(self.ends.copy().items()):
            if taken - start >= size:
                break
            start = end
        if start + size > len(self.memory):
            return None
        block = self.memory[start : start + size]
        self.ends[start] = start + size + -size % 64  # keeps blocks on cache lines
        weakref.finalize(block, self.ends.pop, start).atexit = False
        return block


_arenas: list[Arena] = []
_lock = threading.Lock()


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST:
        return torch.empty(shape, dtype=dtype)
    with _lock:
        block = next((lent for arena in _arenas if (lent := arena.lend(size)) is not None), None)
        if block is None:
            _arenas.append(Arena(max(size, ARENA_BYTES)))
            block = _arenas[-1].lend(size)
    return torch.from_numpy(block).view(dtype).view(shape)


def empty_like(x: Tensor) -> Tensor:
    return empty(x.shape, x.dtype)
