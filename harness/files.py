"""Files that appear whole or not at all, on a disk or in a bucket."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import PlainSerializer, PlainValidator

from harness.bucket import SCHEME, BucketPath
from harness.errors import DISK_FULL, DiskFull, HarnessError

TEMPORARY_MARK = ".harness-temporary"  # marks a temporary folder as ours
TEMPORARY_LOCK = ".harness-lock"  # is held while that folder is in use


def location(given: Any) -> Path | BucketPath:
    if isinstance(given, BucketPath):
        return given
    if isinstance(given, bool) or not isinstance(given, str | int | Path) or given == "":
        raise ValueError(f"should be a path or an s3:// address, not {given!r:.60}")
    address = re.fullmatch(r"([a-zA-Z][\w+.-]+):/+(.*)", str(given), re.DOTALL)
    if not address:
        return Path(str(given)).expanduser()
    parts = [part for part in address[2].split("/") if part]
    if address[1].lower() != "s3":
        raise ValueError(
            f"{given}: only paths and s3:// addresses are supported. Mount that storage, and give the path"
        )
    if len(parts) < 2 or {".", ".."} & set(parts) or not re.fullmatch(r"[\w.-]+", parts[0], re.ASCII):
        raise ValueError(f"{given} should be a folder in a bucket, such as {SCHEME}my-bucket/studies/first")
    return BucketPath("/".join(parts))


Location = Annotated[Path | BucketPath, PlainValidator(location), PlainSerializer(str, return_type=str)]


@contextmanager
def atomic(path: Location) -> Iterator[Path]:
    """Yield a hidden local path to write to, which replaces `path` only if the block succeeds."""
    name = f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    if isinstance(path, BucketPath):
        with _naming_a_full_disk(path, Path(tempfile.gettempdir())), temporary_folder("upload-") as folder:
            yield folder / name
            path.upload(folder / name)
        return

    partial = path.parent / name
    with _naming_a_full_disk(path, path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def is_partial(name: str) -> bool:
    """Say whether this is the name of one of the hidden files of `atomic`."""
    return re.fullmatch(r"\..+\.[0-9a-f]{8}\.partial", name) is not None


@contextmanager
def _naming_a_full_disk(path: Location, folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise DiskFull(
            f"The disk of {folder} is full, so {path.name} was not written. What was there is intact. "
            "Free some space, and run the same command again."
        ) from None


def require_replaceable(path: Location, what: str, is_earlier: Callable[[Any], bool]) -> None:
    """Refuse to go on if writing `path` would destroy anything but an earlier output of the same kind.

    `what` names that kind, as in "an animation from harness show". `is_earlier(path)` is asked only about a file
    that exists, and must answer False for one that it cannot make sense of.
    """
    if isinstance(path, Path) and path.is_dir():
        raise HarnessError(f"{path} is a folder. Name a file to write.")
    if path.is_file() and not is_earlier(path):
        raise HarnessError(
            f"{path} exists and is not {what}, so it was left as it is. Write somewhere else, or move it away first."
        )


def write_bytes(path: Location, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Location, text: str) -> None:
    write_bytes(path, text.encode())


def extend(path: Location, content: bytes, written: int) -> None:
    """Grow a file that holds the first `written` bytes. A program that has it open sees the rest arrive."""
    if isinstance(path, BucketPath) or not written:
        write_bytes(path, content)
    else:
        with _naming_a_full_disk(path, path.parent), path.open("ab") as file:
            file.write(content[written:])


def readable(path: Location) -> Any:
    """What pyarrow can open."""
    return path.reader() if isinstance(path, BucketPath) else path


def files_in(folder: Location) -> list[str]:
    """Every file below, by its relative path."""
    if isinstance(folder, BucketPath):
        return sorted(folder.listing())
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def remove_tree(folder: Location) -> None:
    if isinstance(folder, BucketPath):
        folder.remove_tree()
    else:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


def remove_files(folder: Location, names: Iterable[str]) -> None:
    """Remove these files from a folder, and then the folder itself if that leaves it empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    if isinstance(folder, Path):
        with suppress(OSError):
            folder.rmdir()


def move_file(source: Location, target: Location) -> None:
    """Move a file between two paths on disks, or between two in buckets."""
    if isinstance(source, BucketPath) and isinstance(target, BucketPath):
        source.copy_to(target)
        source.unlink()
    else:
        assert isinstance(source, Path) and isinstance(target, Path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def move_folder(source: Location, target: Location, marker: str) -> None:
    """A bucket cannot rename. There, a folder with its `marker` is whole, and at any moment one of the two has it."""
    if isinstance(source, BucketPath) and isinstance(target, BucketPath):
        for name in sorted(source.listing(), key=lambda name: name == marker):
            (source / name).copy_to(target / name)
        (source / marker).unlink(missing_ok=True)
        source.remove_tree()
    else:
        assert isinstance(source, Path) and isinstance(target, Path)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


def remove_partials(folder: Location) -> None:
    """Delete what killed writers left behind. The caller must be the folder's only writer."""
    if isinstance(folder, BucketPath):
        return
    for path in folder.glob(".*.partial"):
        if is_partial(path.name):
            path.unlink(missing_ok=True)


@contextmanager
def temporary_folder(prefix: str, parent: str | None = None) -> Iterator[Path]:
    """Yield a private folder that is deleted afterwards. If its process is killed, the next such call deletes it."""
    _remove_abandoned(Path(parent or tempfile.gettempdir()), prefix)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with FileLock(folder / TEMPORARY_LOCK):
            (folder / TEMPORARY_MARK).touch()  # only now, so that a living folder never has it without the lock
            yield folder


def _remove_abandoned(parent: Path, prefix: str) -> None:
    for mark in parent.glob(f"{prefix}*/{TEMPORARY_MARK}"):
        # An error means that the folder is in use, is another user's, or has just gone.
        with suppress(OSError), FileLock(mark.parent / TEMPORARY_LOCK, blocking=False):
            shutil.rmtree(mark.parent)
