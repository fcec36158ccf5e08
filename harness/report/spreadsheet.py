"""Tables as CSV, with a number to a cell."""

import csv
import io
from collections.abc import Iterable

from harness.report.document import Number, Table, Value
from harness.report.statistics import Accuracy

PARTS = ("", " sd", " low", " high")  # of an accuracy


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def render(table: Table) -> str:
    wide = [any(isinstance(value, Accuracy) for value in column) for column in zip(*table.rows, strict=True)]
    header = [
        name + part for name, is_wide in zip(table.header, wide, strict=True) for part in PARTS[: 1 + 3 * is_wide]
    ]
    return as_csv(
        [header, *([cell for pair in zip(row, wide, strict=True) for cell in _cells(*pair)] for row in table.rows)]
    )


def _cells(value: Value, is_wide: bool) -> list[object]:
    parts = value if isinstance(value, Accuracy) else [value.value if isinstance(value, Number) else value]
    cells: list[object] = [float(f"{part:.6g}") if isinstance(part, float) else part for part in parts]
    return [*cells, None, None, None][: 1 + 3 * is_wide]
