"""Single passes over a tensor (B, rows, columns), with a coefficient or a result for each body and column.

For a norm, the columns are channels. For statistics over time, they are joints × channels.
"""

import numpy as np
from numba import prange
from torch import Tensor

from harness.ops.cpu.memory import empty_like
from harness.ops.cpu.runtime import Array, helper, kernel
from harness.ops.cpu.simd import LANES, Vector, fma, if_above, load, splat, store

BLOCK = 8  # rows that are summed in registers


def moments(x: Tensor) -> tuple[Array, Array]:
    """The mean and the population variance over rows."""
    first, total, squares = sums = np.zeros((3, len(x), x.shape[2]), np.float32)
    _moments(x, sums)
    offset = total / x.shape[1]
    return first + offset, np.maximum(squares / x.shape[1] - offset * offset, 0)


def blend(
    x: Tensor, gain: Array, offset: Array | float, other: Tensor | None = None, other_gain: Array | float = 1
) -> Tensor:
    """gain · x + offset + other_gain · other."""
    coefficients = np.empty((3, len(x), x.shape[2]), np.float32)
    coefficients[0], coefficients[1], coefficients[2] = gain, offset, other_gain
    out = empty_like(x)
    _blend(x, x[:0] if other is None else other, coefficients, out)
    return out


def gradient_sums(gradient: Tensor, x: Tensor, centre: Array | float) -> Array:
    """The sums over rows of the gradient, and of gradient · (x − centre)."""
    sums = np.zeros((2, len(x), x.shape[2]), np.float32)
    centres = np.empty((len(x), x.shape[2]), np.float32)
    centres[:] = centre
    _gradient_sums(gradient, x, centres, sums)
    return sums


@helper
def rectify(value: Vector) -> Vector:
    """ReLU, which lets NaN through."""
    return if_above(splat(0), value, splat(0), value)


@helper
def add_to(array: Array, index: tuple[int, ...], value: Vector) -> None:
    store(array, index, load(array, index) + value)


@kernel
def _moments(x: Array, sums: Array) -> None:
    """Sums are taken about the first row, so that a large mean does not swamp the variance."""
    for b in prange(len(x)):
        for start in range(0, x.shape[1], BLOCK):
            for c in range(0, x.shape[2], LANES):
                first, total, squares = load(x, (b, 0, c)), splat(0), splat(0)
                for row in range(start, min(start + BLOCK, x.shape[1])):
                    value = load(x, (b, row, c)) - first
                    total, squares = total + value, fma(value, value, squares)
                store(sums, (0, b, c), first)
                add_to(sums, (1, b, c), total)
                add_to(sums, (2, b, c), squares)


@kernel
def _blend(x: Array, other: Array, coefficients: Array, out: Array) -> None:
    for b in prange(len(x)):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                value = fma(load(coefficients, (0, b, c)), load(x, (b, row, c)), load(coefficients, (1, b, c)))
                if len(other):
                    value = fma(load(coefficients, (2, b, c)), load(other, (b, row, c)), value)
                store(out, (b, row, c), value)


@kernel
def _gradient_sums(gradient: Array, x: Array, centre: Array, sums: Array) -> None:
    for b in prange(len(x)):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                g = load(gradient, (b, row, c))
                add_to(sums, (0, b, c), g)
                add_to(sums, (1, b, c), g * (load(x, (b, row, c)) - load(centre, (b, c))))
