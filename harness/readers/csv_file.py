"""One CSV file as spreadsheets save it: finding its header, and its rows as numbers, a block at a time."""

import csv
import functools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from harness.errors import Damaged
from harness.readers.csv_columns import Header, has_coordinates, understand

DELIMITERS = ",;\t|"
TITLE_LINES = 50  # at most, above the header
LONGEST_LINE, BLOCK_BYTES = 2**20, 2**22
MISSING = pa.array(["", "nan", "na", "n/a", "#n/a", "null", "none", "-"])
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
NOT_UTF8 = "it is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'"


class Block(NamedTuple):
    lines: NDArray[np.int64]
    texts: dict[str, Any]  # Arrow arrays
    values: NDArray[np.float64]  # (rows, columns asked for); NaN where a cell is empty, or no number
    mistakes: dict[int, str]  # by row


def read_header(path: Path) -> Header:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number in range(1, TITLE_LINES + 1):
                if found := _as_header(file.readline(LONGEST_LINE)):
                    delimiter, names = found
                    # Some programs end each row, but not the header, with a delimiter.
                    first = _cells(file.readline(LONGEST_LINE), delimiter)
                    if len(first) == len(names) + 1 and not first[-1].strip():
                        names = [*names, ""]
                    return understand(path, number, delimiter, names)
    except UnicodeDecodeError:
        raise Damaged(path, NOT_UTF8) from None
    raise Damaged(path, "it has no header with a column for each coordinate of each joint, such as nose_x and nose_y")


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter), [])
    return []


@functools.lru_cache(maxsize=8)  # a folder's files tend to have one header
def _as_header(line: str) -> tuple[str, list[str]] | None:
    for delimiter in DELIMITERS:
        names = [name.strip() for name in _cells(line, delimiter)]
        if has_coordinates(names):
            return delimiter, names
    return None


def read_blocks(path: Path, header: Header, wanted: list[int], column_names: list[str]) -> Iterator[Block]:
    """Without empty rows and repeats of the header. `wanted` are the columns of numbers."""
    passed_over: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        # A row that stops before its first joint is a frame with nobody in it.
        blank = row.actual_columns <= min(wanted) or not row.text.strip(f"{header.delimiter} \t\xa0\x1a")
        (passed_over if blank else ragged).append(row.number if blank else row)
        return "skip" if blank else "error"

    names, numbers, done = [str(column) for column in range(len(header.names))], _Numbers(path), 0
    used = [str(column) for column in (*header.texts.values(), *wanted)]
    try:
        for batch in pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=header.line, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
        ):
            lines = header.line + 1 + done + np.arange(len(batch))
            done += len(batch)
            for line in passed_over:
                lines[lines >= line] += 1
            first = pc.utf8_lower(batch[str(wanted[0])])
            is_header = pc.match_substring_regex(first, r"[\W_]x\W*$|^\W*x_?\d+\W*$").to_numpy(zero_copy_only=False)
            batch, lines = (batch.filter(~is_header), lines[~is_header]) if is_header.any() else (batch, lines)
            texts = {name: pc.utf8_trim_whitespace(batch[str(column)]) for name, column in header.texts.items()}
            cells = pa.concat_arrays([batch[str(column)] for column in wanted])
            values, unread = numbers.parse(cells, lines)
            mistakes = {
                at
                % len(batch): f"'{cells[at].as_py():.40}' in the column {column_names[at // len(batch)]} is no number"
                for at in unread[::-1].tolist()
            }
            yield Block(lines, texts, values.reshape(len(wanted), len(batch)).T, mistakes)
    except pa.ArrowInvalid as error:
        if ragged:
            counts = f"it has {ragged[0].actual_columns} cells, and the header {len(header.names)}"
            hint = ". Are its decimal commas unquoted?" * (
                header.delimiter == "," and ragged[0].actual_columns > len(header.names)
            )
            raise Damaged(path, counts + hint, ragged[0].number) from None
        if "Empty CSV" not in str(error):
            raise Damaged(path, NOT_UTF8 if "UTF8" in str(error) else str(error)[:200]) from None


class _Numbers:
    """A file may use decimal points or decimal commas. With both, 1.234 and 1,234 could each mean two things."""

    def __init__(self, path: Path) -> None:
        self._path, self._marks = path, dict[str, str]()

    def parse(self, cells: Any, lines: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The cells, column after column, as numbers; and where they are not."""
        cells = pc.if_else(pc.equal(pc.binary_length(cells), 0), None, cells)
        for mark in ".,":
            if mark not in self._marks:
                self._look_for(mark, cells, lines)
        if "," in self._marks:
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False), np.empty(0, np.int64)
        except pa.ArrowInvalid:
            cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "−", "-").fill_null("")
            is_number = pc.match_substring_regex(cells, NUMBER)
            unread = pc.indices_nonzero(pc.invert(pc.or_(is_number, pc.is_in(cells, MISSING))))
            values = pc.if_else(is_number, cells, None).cast(pa.float64())
            return values.to_numpy(zero_copy_only=False), unread.to_numpy().astype(np.int64)

    def _look_for(self, mark: str, cells: Any, lines: NDArray[np.int64]) -> None:
        text = cells.buffers()[2]
        if text is None or not (np.frombuffer(text, np.uint8) == ord(mark)).any():
            return
        if (at := pc.index(pc.match_substring_regex(cells, rf"\{mark}\d"), True).as_py()) >= 0:
            self._marks[mark] = f"'{cells[at].as_py():.40}' on line {lines[at % len(lines)]}"
        if len(self._marks) == 2:
            raise Damaged(
                self._path,
                f"it has {' and '.join(self._marks.values())}. Use one decimal mark, and no thousands separator",
            )
