"""How predictions are gathered and shown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.cli.conventions import print_json
from harness.errors import HarnessError
from harness.inference import Recogniser

Row = dict[str, Any]


def predictions(
    model: Recogniser,
    inputs: Sequence[Path],
    format: str | None,
    window: int | None,
    stride: int | None,
    fps: float | None,
) -> Iterator[Row]:
    for path in inputs:
        found = model.predict_files(path, format) if window is None else model.segments(path, window, stride, format)
        for entry in found:
            row = {key: value for key, value in asdict(entry).items() if key != "probabilities"}
            seconds = {f"{edge}_seconds": row[edge] / fps for edge in ("start", "end")} if fps else {}
            yield row | seconds | {"source": str(path)}


def show_predictions(rows: Iterable[Row], as_json: bool) -> None:
    """Without --json, a tab-separated line as soon as each is known."""
    listed, count = [], 0
    for count, row in enumerate(rows, start=1):
        if as_json:
            listed.append(row)
            continue
        cells = {key: _cell(value) for key, value in row.items() if key != "source"}
        print(*["\t".join(cells)] * (count == 1), "\t".join(cells.values()), sep="\n", flush=True)
    if not count:
        raise HarnessError("The input has no clip with a skeleton.")
    if as_json:
        print_json(listed)


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "".join(c if c.isprintable() else " " for c in str(value))
