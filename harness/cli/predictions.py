"""How predictions are gathered and shown."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.cli.conventions import print_json
from harness.errors import HarnessError
from harness.inference import Prediction, Recogniser, Segment
from harness.inference.checks import OVERRIDE

Row = dict[str, Any]

log = logging.getLogger(__name__)


def predictions(
    model: Recogniser,
    inputs: Sequence[Path],
    format: str | None,
    window: int | None,
    stride: int | None,
    fps: float | None,
) -> Iterator[Row]:
    """Yield a row for each clip, or with a `window` for each segment. Only a row without a label has a reason."""
    for path in inputs:
        found = model.predict_files(path, format) if window is None else model.segments(path, window, stride, format)
        for entry in found:
            yield _row(entry, path, fps)


def _row(entry: Prediction | Segment, source: Path, fps: float | None) -> Row:
    row: Row = {"id": entry.id, "label": entry.label, "probability": entry.probability}
    if isinstance(entry, Segment):
        row["start"] = entry.start
        row["end"] = entry.end
        if fps:
            row["start_seconds"] = entry.start / fps
            row["end_seconds"] = entry.end / fps
    row["source"] = str(source)
    if entry.reason:
        row["reason"] = entry.reason
    return row


def show_predictions(rows: Iterable[Row], as_json: bool) -> None:
    """Print one JSON list, or a tab-separated line as soon as each is known. It is an error if none has a label."""
    listed = []
    count = 0
    labelled = 0
    for row in rows:
        if "reason" in row:
            _note_reason(row)
        else:
            labelled += 1
        if as_json:
            listed.append(row)
        else:
            _print_line(row, with_header=count == 0)
        count += 1

    if not count:
        raise HarnessError("The input has no clip with a skeleton.")
    if as_json:
        print_json(listed)
    if not labelled:
        raise HarnessError(f"Nothing in the input is usable. {OVERRIDE}")


def _note_reason(row: Row) -> None:
    frames = f" from frame {row['start']} to {row['end']}" if "start" in row else ""
    log.warning(f"{row['id']} has no label{frames}: {row['reason']}")


def _print_line(row: Row, with_header: bool) -> None:
    columns = [key for key in row if key not in ("source", "reason")]
    if with_header:
        print("\t".join(columns))
    print("\t".join(_cell(row[key]) for key in columns), flush=True)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    return "".join(character if character.isprintable() else " " for character in str(value))
