"""Numbers in the form that the products take.

For bfloat16 features, a processor with AVX512-BF16 adds two terms of a sum in one instruction. An operand then holds
two consecutive terms in each element, which halves the axis that is summed over. Otherwise it is plain float32.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from harness.ops.cpu.runtime import Array, helper, scratch, task
from harness.ops.cpu.simd import HAS_BFLOAT, LANES, holds_pairs, load, pairs, renamed, splat, store


def _operand_dtype(features: Array) -> Any:
    """The dtype of the operands for these features. Only kernels can call this."""


@overload(_operand_dtype, strict=False)
def _compile_operand_dtype(features: Any) -> Any:
    dtype = np.uint32 if HAS_BFLOAT and features.dtype == types.uint16 else np.float32
    return renamed(lambda features: dtype, dtype.__name__)


@task
def operand(features: Array, first: int, terms: int, third: int) -> Array:
    """Zeros for an operand that `pack` fills. Its middle axis is summed over."""
    return scratch(first, _length(features, terms), third).view(_operand_dtype(features))


@task
def row_operand(features: Array, first: int, second: int, terms: int) -> Array:
    """Zeros for an operand that `pack_rows` fills. Its last axis is summed over."""
    length = _length(features, terms)
    return scratch(first, second, length).view(_operand_dtype(features))[:, :, :length]


@helper
def _length(features: Array, terms: int) -> int:
    if HAS_BFLOAT and features.itemsize == 2:
        return (terms + 1) // 2
    return terms


@task
def pack(source: Array, out: Array, bias: Array | None = None) -> Array:
    """Write (first, terms, third), plus a bias (third,), into an operand. Returns the part that it fills."""
    length = _pack(source[::1], out[::1], bias)  # with a step, arrays of any layout compile only once
    return out[: len(source), :length]


@helper
def _pack(source: Array, out: Array, bias: Array | None) -> int:
    count, terms, channels = source.shape
    step = 2 if holds_pairs(out) else 1
    for c in range(0, channels, LANES):
        added = splat(0) if bias is None else load(bias, (c,))
        for i in range(count):
            for k in range(0, terms, step):
                value = load(source, (i, k, c)) + added
                if holds_pairs(out):
                    following = load(source, (i, k + 1, c)) + added if k + 1 < terms else splat(0)
                    value = pairs(value, following, True)
                store(out, (i, k // step, c), value)
    return (terms + step - 1) // step


@task
def pack_rows(source: Array, out: Array) -> Array:
    """Write (first, second, terms) into a row operand. Returns the part that it fills."""
    length = _pack_rows(source[::1], out[::1])
    return out[: len(source), : source.shape[1], :length]


@helper
def _pack_rows(source: Array, out: Array) -> int:
    count, rows, terms = source.shape
    step = 2 if holds_pairs(out) else 1
    for i in range(count):
        for row in range(rows):
            for k in range(0, terms, step * LANES):
                value = load(source, (i, row, k))
                if holds_pairs(out):
                    following = load(source, (i, row, k + LANES)) if k + LANES < terms else splat(0)
                    value = pairs(value, following, False)
                store(out, (i, row, k // step), value)
    return (terms + step - 1) // step
