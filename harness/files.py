"""Files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import HarnessError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left behind. The caller must be the folder's only writer."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Refuse a folder that a living process is writing to. One made here goes again if nothing is written."""
    if folder.is_file():
        raise HarnessError(f"{folder} is a file. Name a folder to write to.")
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise HarnessError(f"Another process is writing to {folder}. Wait for it, or stop it.") from None
    with lock:
        remove_partials(folder)
        try:
            yield
        finally:
            if made and {path.name for path in folder.iterdir()} <= {".lock"}:
                shutil.rmtree(folder)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")
