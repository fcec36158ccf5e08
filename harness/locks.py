"""One writer for a folder. A living one keeps others out, and a dead one does not."""

import _thread
import logging
import re
import shutil
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.background import repeating
from harness.bucket import BucketPath
from harness.errors import HarnessError
from harness.files import Location, remove_partials, write_text

LOCK = ".lock"
BEAT, LEASE = 3, 20  # seconds between a writer's signs of life in a bucket, and without one until it counts as dead

log = logging.getLogger(__name__)


def sole_writer(folder: Location) -> AbstractContextManager[None]:
    if folder.is_file():
        raise HarnessError(f"{folder} is a file. Name a folder to write to.")
    return _locked(folder) if isinstance(folder, Path) else _leased(folder)


def has_writer(folder: Location) -> bool:
    if isinstance(folder, BucketPath):
        return any(time.time() - heard < LEASE for heard in _claims(folder).values())
    try:
        if (folder / LOCK).exists():
            with FileLock(folder / LOCK, blocking=False):
                pass
    except Timeout:
        return True
    return False


def _taken(folder: Location) -> HarnessError:
    return HarnessError(f"Another process is writing to {folder}. Wait for it, or stop it.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system's own lock, which ends with its process. A folder made here goes again if nothing is written."""
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0.5)  # `has_writer` may have it for a moment
    except Timeout:
        raise _taken(folder) from None
    with lock:
        remove_partials(folder)
        try:
            yield
        finally:
            if made and {path.name for path in folder.iterdir()} <= {LOCK}:
                shutil.rmtree(folder)


@contextmanager
def _leased(folder: BucketPath) -> Iterator[None]:
    """A bucket has no locks. Each writer lays a claim and only then looks for others, so two cannot both miss.

    A claim is written once, apart from its signs of life, so that a writer who was taken for dead finds it gone.
    """
    me, lost = uuid.uuid4().hex, False

    def beat() -> None:
        nonlocal lost
        if (folder / LOCK / me).is_file():
            write_text(folder / LOCK / f"{me}.beat", "")
        elif not lost:
            lost = True
            _thread.interrupt_main(signal.SIGTERM if callable(signal.getsignal(signal.SIGTERM)) else signal.SIGINT)

    write_text(folder / LOCK / me, "")
    try:
        with repeating(beat, BEAT, last=lambda: _withdraw(folder, me)):
            _outlast_others(folder, me)
            yield
    except KeyboardInterrupt:
        if not lost:
            raise
        raise HarnessError(f"Another process has taken over {folder} while this one could not reach it.") from None


def _outlast_others(folder: BucketPath, me: str) -> None:
    others, started = _claims(folder), time.monotonic()
    now = others.pop(me)
    silence = min((now - heard for heard in others.values()), default=LEASE)
    if silence < LEASE:
        log.warning(f"{folder} has a recent writer. Waiting up to {LEASE} s to see whether it still runs.")
    while others and silence + time.monotonic() - started < LEASE:
        time.sleep(0.5)
        latest = {other: heard for other, heard in _claims(folder).items() if other in others}
        if any(heard > others[other] for other, heard in latest.items()):
            raise _taken(folder)
        others = latest
    for other in others:
        _withdraw(folder, other)


def _claims(folder: BucketPath) -> dict[str, float]:
    """Find when each writer was last heard of."""
    files = (folder / LOCK).listing()
    writers = [name for name in files if re.fullmatch(r"[0-9a-f]{32}", name)]
    return {writer: max(files[writer], files.get(f"{writer}.beat", 0)) for writer in writers}


def _withdraw(folder: BucketPath, writer: str) -> None:
    for name in (writer, f"{writer}.beat"):
        (folder / LOCK / name).unlink(missing_ok=True)
