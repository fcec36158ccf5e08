"""Single passes over a tensor (B, rows, columns), with a coefficient or a result for each body and column.

For a norm, the columns are channels. For statistics over time, they are joints × channels.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels.runtime import Array, helper, kernel
from harness.kernels.simd import LANES, Vector, fma, if_above, load, splat, store

BLOCK = 8  # rows that share one load of the coefficients


def moments(x: Tensor) -> tuple[Array, Array]:
    """The mean and the population variance over rows."""
    first, total, squares = np.zeros((3, len(x), x.shape[2]), np.float32)
    _moments(x, first, total, squares)
    offset = total / x.shape[1]
    return first + offset, np.maximum(squares / x.shape[1] - offset * offset, 0)


def blend(
    x: Tensor,
    gain: Array,
    offset: Array | float,
    other: Tensor | None = None,
    other_gain: Array | float = 1,
    relu: bool = False,
) -> Tensor:
    """gain · x + offset + other_gain · other, then perhaps ReLU."""
    coefficients = np.empty((3, len(x), x.shape[2]), np.float32)
    coefficients[0], coefficients[1], coefficients[2] = gain, offset, other_gain
    out = torch.empty_like(x)
    _blend(x, x[:0] if other is None else other, coefficients, relu, out)
    return out


def gradient_sums(
    gradient: Tensor, x: Tensor, centre: Array | float, relu: Tensor | None = None
) -> tuple[Tensor, Array]:
    """g, the gradient behind the ReLU whose output was `relu`, and the sums over rows of g and g · (x − centre)."""
    sums, centres = np.zeros((2, len(x), x.shape[2]), np.float32), np.empty((len(x), x.shape[2]), np.float32)
    centres[:] = centre
    masked = gradient if relu is None else torch.empty_like(gradient)
    _gradient_sums(gradient, x[:0] if relu is None else relu, x, centres, masked, sums)
    return masked, sums


@helper
def rectify(value: Vector) -> Vector:
    """ReLU, which lets NaN through."""
    return if_above(splat(0), value, splat(0), value)


@helper
def add_to(array: Array, index: tuple[int, ...], value: Vector) -> None:
    store(array, index, load(array, index) + value)


@kernel
def _moments(x: Array, first: Array, total: Array, squares: Array) -> None:
    for b in prange(len(x)):
        _moments_of(x[b], first[b], total[b], squares[b])


@helper
def _moments_of(x: Array, first: Array, total: Array, squares: Array) -> None:
    """Sums are taken about the first row, so that a large mean does not swamp the variance."""
    for start in range(0, len(x), BLOCK):
        for c in range(0, x.shape[1], LANES):
            origin, linear, square = load(x, (0, c)), splat(0), splat(0)
            for row in range(start, min(start + BLOCK, len(x))):
                value = load(x, (row, c)) - origin
                linear, square = linear + value, fma(value, value, square)
            store(first, (c,), origin)
            add_to(total, (c,), linear)
            add_to(squares, (c,), square)


@kernel
def _blend(x: Array, other: Array, coefficients: Array, relu: bool, out: Array) -> None:
    for b in prange(len(x)):
        _blend_body(b, x, other, coefficients, relu, out)


@helper
def _blend_body(b: int, x: Array, other: Array, coefficients: Array, relu: bool, out: Array) -> None:
    for start in range(0, x.shape[1], BLOCK):
        for c in range(0, x.shape[2], LANES):
            gain, offset = load(coefficients, (0, b, c)), load(coefficients, (1, b, c))
            other_gain = load(coefficients, (2, b, c))
            for row in range(start, min(start + BLOCK, x.shape[1])):
                value = fma(gain, load(x, (b, row, c)), offset)
                if len(other):
                    value = fma(other_gain, load(other, (b, row, c)), value)
                store(out, (b, row, c), rectify(value) if relu else value)


@kernel
def _gradient_sums(gradient: Array, relu: Array, x: Array, centre: Array, masked: Array, sums: Array) -> None:
    for b in prange(len(x)):
        _gradient_sums_body(b, gradient, relu, x, centre, masked, sums)


@helper
def _gradient_sums_body(
    b: int, gradient: Array, relu: Array, x: Array, centre: Array, masked: Array, sums: Array
) -> None:
    for start in range(0, x.shape[1], BLOCK):
        for c in range(0, x.shape[2], LANES):
            middle, total, product = load(centre, (b, c)), splat(0), splat(0)
            for row in range(start, min(start + BLOCK, x.shape[1])):
                g = load(gradient, (b, row, c))
                if len(relu):
                    g = if_above(load(relu, (b, row, c)), splat(0), g, splat(0))
                    store(masked, (b, row, c), g)
                total, product = total + g, fma(g, load(x, (b, row, c)) - middle, product)
            add_to(sums, (0, b, c), total)
            add_to(sums, (1, b, c), product)
