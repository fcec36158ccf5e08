"""The two inner loops in which the kernels spend their time, tiled to fill the registers.

A tile that overhangs an edge repeats the last row, and so writes the same result twice.
"""

from numba import uint64  # an unsigned index needs no check for being negative

from harness.kernels.runtime import Array, helper
from harness.kernels.simd import LANES, WIDE, fma, load, load_whole, registers, splat, store

TALL = 8
ROWS, COLUMNS = (4, 5) if WIDE else (2, 5)
TILE = ROWS * COLUMNS


@helper
def matmul(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    """out (M, N) = Σ over g of a[g] (M, K) @ b[g] (K, N). The rows of b are padded to whole vectors."""
    last = len(out) - 1
    for n in range(0, out.shape[1], LANES):
        for m in range(0, len(out), TALL):
            sums = registers(TALL)
            if accumulate:
                for i in range(TALL):
                    sums[i] = load(out, (min(m + i, last), n))
            for g in range(a.shape[0]):
                for k in range(a.shape[2]):
                    row = load_whole(b, (g, k, n))
                    for i in range(TALL):
                        sums[i] = fma(splat(a[g, uint64(min(m + i, last)), k]), row, sums[i])
            for i in range(TALL):
                store(out, (min(m + i, last), n), sums[i])


@helper
def contract(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    """out[m, n] = Σ over k of a[m, k] · b[n, k], where each element is a vector: a product for every channel."""
    last_row, last_column = out.shape[0] - 1, out.shape[1] - 1
    for m in range(0, out.shape[0], ROWS):
        for n in range(0, out.shape[1], COLUMNS):
            sums = registers(TILE)
            if accumulate:
                for i in range(ROWS):
                    for j in range(COLUMNS):
                        sums[i * COLUMNS + j] = load(out, (min(m + i, last_row), min(n + j, last_column), 0))
            for k in range(a.shape[1]):
                for j in range(COLUMNS):
                    right = load_whole(b, (min(n + j, last_column), k, 0))
                    for i in range(ROWS):
                        left = load_whole(a, (min(m + i, last_row), k, 0))
                        sums[i * COLUMNS + j] = fma(left, right, sums[i * COLUMNS + j])
            for i in range(ROWS):
                for j in range(COLUMNS):
                    store(out, (min(m + i, last_row), min(n + j, last_column), 0), sums[i * COLUMNS + j])
