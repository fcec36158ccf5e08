"""Text files with a fixed count of numbers on each line."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.parts import read_text


def read_table(
    path: Path, columns: int, delimiter: str | None, limit: float, counters: int = 0
) -> tuple[NDArray[np.float64], list[int]]:
    """The rows, and the line that each stands on. Blank lines are passed over; NaN is a number.

    `limit` bounds the size of every number but those in the first `counters` columns.
    """
    lines = {n: line for n, line in enumerate(read_text(path).splitlines(), start=1) if line.strip()}

    if not lines:
        raise Damaged(path, "the file is empty")

    def parse(texts: list[str]) -> NDArray[np.float64]:
        rows = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
        if rows.shape[1] != columns:
            raise ValueError(f"expected {columns} numbers, found {rows.shape[1]}")
        if (absurd := rows[:, counters:][np.abs(rows[:, counters:]) > limit]).size:
            raise ValueError(f"{absurd[0]:g} is out of range (at most {limit:g} either way)")
        return rows

    try:
        return parse(list(lines.values())), list(lines)
    except ValueError:
        for number, line in lines.items():
            try:
                parse([line])
            except ValueError as error:
                cause = str(error).replace(" to float64 at row 0,", " to a number in").rstrip(".")
                raise Damaged(path, cause[:200], number) from None
        raise
