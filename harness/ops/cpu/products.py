"""The two inner loops in which the kernels spend their time, tiled to fill the registers.

A tile that overhangs an edge repeats the last row, and so writes the same result twice.
Both sides of a product are operands, which operands.py makes. Sums are always float32.
"""

from collections.abc import Callable

from harness.ops.cpu.runtime import Array, helper
from harness.ops.cpu.simd import LANES, WIDE, load, load_splat, load_whole, multiply_add, registers, renamed, store

ROWS, COLUMNS = (4, 5) if WIDE else (2, 5)
TILE = ROWS * COLUMNS


def _strip(rows: int, vectors: int) -> Callable[[Array, Array, Array, int, bool], None]:
    """`matmul` for a strip of columns that is `vectors` wide and starts at n."""
    size = rows * vectors

    def multiply(a: Array, b: Array, out: Array, n: int, accumulate: bool) -> None:
        last = len(out) - 1
        for m in range(0, len(out), rows):
            sums = registers(size)
            if accumulate:
                for i in range(rows):
                    for j in range(vectors):
                        sums[i * vectors + j] = load(out, (min(m + i, last), n + j * LANES))
            for g in range(a.shape[0]):
                for k in range(a.shape[2]):
                    for i in range(rows):
                        left = load_splat(a, (g, min(m + i, last), k))
                        for j in range(vectors):
                            right = load_whole(b, (g, k, n + j * LANES))
                            sums[i * vectors + j] = multiply_add(b, left, right, sums[i * vectors + j])
            for i in range(rows):
                for j in range(vectors):
                    store(out, (min(m + i, last), n + j * LANES), sums[i * vectors + j])

    return helper(renamed(multiply, f"{rows}x{vectors}"))


_narrow, _broad = _strip(8, 1), _strip(8 if WIDE else 5, 2)


@helper
def matmul(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    """out (M, N) = Σ over g of a[g] (M, K) @ b[g] (K, N). The rows of b are padded to whole vectors."""
    for n in range(0, out.shape[1], 2 * LANES):
        # With a step, every array has the same type, whatever its layout, and the strips compile only once.
        if out.shape[1] - n > LANES:
            _broad(a[::1], b[::1], out[::1], n, bool(accumulate))
        else:
            _narrow(a[::1], b[::1], out[::1], n, bool(accumulate))


@helper
def contract(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    """out[m, n, c] = Σ over k of a[m, k, c] · b[n, k, c]: a matrix product for every channel."""
    for c in range(0, out.shape[2], LANES):
        _contract(a[::1], b[::1], out[::1], c, bool(accumulate))


@helper
def _contract(a: Array, b: Array, out: Array, c: int, accumulate: bool) -> None:
    last_row, last_column = out.shape[0] - 1, out.shape[1] - 1
    for m in range(0, out.shape[0], ROWS):
        for n in range(0, out.shape[1], COLUMNS):
            sums = registers(TILE)
            if accumulate:
                for i in range(ROWS):
                    for j in range(COLUMNS):
                        sums[i * COLUMNS + j] = load(out, (min(m + i, last_row), min(n + j, last_column), c))
            for k in range(a.shape[1]):
                for j in range(COLUMNS):
                    right = load_whole(b, (min(n + j, last_column), k, c))
                    for i in range(ROWS):
                        left = load_whole(a, (min(m + i, last_row), k, c))
                        sums[i * COLUMNS + j] = multiply_add(b, left, right, sums[i * COLUMNS + j])
            for i in range(ROWS):
                for j in range(COLUMNS):
                    store(out, (min(m + i, last_row), min(n + j, last_column), c), sums[i * COLUMNS + j])
