"""Guards on the files that the model commands write. Each command replaces only an earlier output of its own."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.cli.conventions import require_suffix
from harness.files import require_replaceable


def require_scores_replaceable(out: Path, command: str) -> None:
    """Refuse to write scores over anything but the scores that the same command wrote."""

    def is_earlier(path: Path) -> bool:
        try:
            metadata = pq.read_schema(path).metadata or {}
        except (OSError, pa.ArrowException):
            return False
        return bool(metadata.get(b"harness.written_by") == command.encode())

    require_suffix(out, ".parquet")
    require_replaceable(out, f"a score file from harness {command}", is_earlier)
