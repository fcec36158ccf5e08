"""A store, fetched and decoded once on each machine into files that every trial there memory-maps.

Each entry of the cache is a folder named after a store's fingerprint. Decoding and pruning happen under one lock for
the whole cache. A mapping of an entry holds a shared lock on its coordinates, which keeps it from being pruned.
"""

import fcntl
import json
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from harness.data.store import FILE, Store
from harness.errors import DISK_FULL, NOT_WRITABLE, DiskFull, HarnessError
from harness.files import Location, atomic, is_partial, remove_partials, write_text
from harness.machine import cache_folder, full_cache_error
from harness.readers.base import Points

POINTS = "points.f32"
CHECKSUMS = "checksums.json"  # written last
LOCK = "lock"

MOST_UNUSED_DAYS = 30
MOST_BYTES = 20 * 2**30  # unless running trials need more
SPARE_BYTES = 2**30  # of the disk, which pruning tries to leave for other files

log = logging.getLogger(__name__)


class Decoded(Store):
    """This machine's copy of the store with a given fingerprint. Once that exists, the store is not read."""

    def __init__(self, source: Location, fingerprint: str) -> None:
        folder = cache_folder() / fingerprint
        points = _map_if_sound(folder)
        if points is None:
            points = _decode_once(source, fingerprint, folder)
        super().__init__(folder)
        # (poses, joints, channels): every frame of every body of every clip, in row order
        self.poses: Points = points.reshape(-1, len(self.manifest.layout.joints), self.manifest.channels)

        # Pruning can wait if another process has the lock, and a read-only cache is still of use.
        with suppress(OSError):
            os.utime(folder)  # the time of its last use
            with FileLock(cache_folder() / LOCK, blocking=False):
                _remove_stale()

    def clips(self, rows: NDArray[np.int64]) -> Iterator[Points]:
        """Yield the clips (bodies, frames, joints, channels) of the given rows, from the mapping."""
        bodies = self.column("bodies").astype(np.int64)
        frames = self.column("frames")
        ends = np.cumsum(bodies * frames)
        starts = ends - bodies * frames
        for row in rows:
            yield self.poses[starts[row] : ends[row]].reshape(bodies[row], frames[row], *self.poses.shape[1:])


@contextmanager
def _naming_cache_errors() -> Iterator[None]:
    """Turn a cache that is full or read-only into an error that says what to do."""
    try:
        yield
    except DiskFull:
        raise full_cache_error(cache_folder()) from None
    except OSError as error:
        if error.errno in DISK_FULL:
            raise full_cache_error(cache_folder()) from None
        if error.errno in NOT_WRITABLE and not os.access(cache_folder(), os.W_OK):
            raise HarnessError(
                f"The cache, {cache_folder()}, cannot be written: {error.strerror}. "
                "Set HARNESS_CACHE to a folder that can, and run the same command again."
            ) from None
        raise


def _map(folder: Path) -> Points:
    with (folder / POINTS).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # the mapping keeps the file open, and so locked
        # Copy-on-write because torch refuses read-only arrays. Nothing writes, so every page stays shared.
        return np.asarray(np.memmap(file, np.float32, "c"))


def _map_if_sound(folder: Path) -> Points | None:
    """Map an entry, unless it is missing or damaged. It is mapped first, so that it is not pruned once verified."""
    try:
        points = _map(folder)
        is_sound = (folder / CHECKSUMS).read_bytes() == _checksums(folder).encode()
    except (FileNotFoundError, ValueError):  # NumPy refuses a file that is empty, or cut inside a number
        return None
    return points if is_sound else None


def _checksums(folder: Path) -> str:
    sums = dict.fromkeys((POINTS, FILE), 0)
    for name in sums:
        with (folder / name).open("rb") as file:
            while block := file.read(2**20):
                sums[name] = zlib.crc32(block, sums[name])
    return json.dumps(sums)


def _decode_once(source: Location, fingerprint: str, folder: Path) -> Points:
    """Decode and map a store, unless another process decodes it first."""
    with _naming_cache_errors(), FileLock(cache_folder() / LOCK):
        points = _map_if_sound(folder)
        if points is not None:
            return points
        store = Store(source)
        if store.manifest.fingerprint != fingerprint:
            raise HarnessError(f"{store.folder} has changed since the launch. Launch again.")
        if (folder / CHECKSUMS).exists():
            log.warning(f"The cache {folder} is damaged, so it is decoded again.")
            (folder / CHECKSUMS).unlink()
        remove_partials(folder)
        _remove_stale()
        _make_room(_decoded_bytes(store))
        _write_entry(store, folder)
        return _map(folder)


def _write_entry(store: Store, folder: Path) -> None:
    with atomic(folder / POINTS) as partial, partial.open("wb") as file:
        file.writelines(points.data for points in store.points())
    with atomic(folder / FILE) as partial:
        store.write_index(partial)
    write_text(folder / CHECKSUMS, _checksums(folder))


def _decoded_bytes(store: Store) -> int:
    poses = int(np.sum(store.column("bodies").astype(np.int64) * store.column("frames")))
    return poses * len(store.manifest.layout.joints) * store.manifest.channels * 4


def _entries() -> list[Path]:
    """List the cache's entries, the longest unused first. Any other folder there is left out."""
    entries = []
    for folder in cache_folder().iterdir():
        if not re.fullmatch(r"[0-9a-f]{16}", folder.name) or folder.is_symlink() or not os.access(folder, os.W_OK):
            continue
        if not folder.is_dir():
            continue
        names = {path.name for path in folder.iterdir() if not is_partial(path.name)}
        is_store = FILE in names and POINTS not in names
        if names <= {POINTS, FILE, CHECKSUMS, LOCK} and not is_store:
            entries.append(folder)
    return sorted(entries, key=lambda folder: folder.stat().st_mtime)


def _remove_stale() -> None:
    """Remove the entries that have long been unused, and those whose decoding was cut off."""
    for folder in _entries():
        unused_days = (time.time() - folder.stat().st_mtime) / 86400
        if unused_days > MOST_UNUSED_DAYS or not (folder / CHECKSUMS).exists():
            _remove_unless_mapped(folder)


def _make_room(needed: int) -> None:
    """Remove the longest unused entries until `needed` more bytes fit in the cache and on its disk."""
    sizes = {folder: sum(path.stat().st_size for path in folder.iterdir()) for folder in _entries()}
    total = sum(sizes.values())
    for folder, size in sizes.items():
        free = shutil.disk_usage(cache_folder()).free
        if total + needed <= MOST_BYTES and needed + SPARE_BYTES <= free:
            return
        if _remove_unless_mapped(folder):
            total -= size


def _remove_unless_mapped(folder: Path) -> bool:
    """Remove an entry that no process uses, and say whether it did."""
    if (folder / POINTS).exists():
        try:
            with (folder / POINTS).open("rb+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (folder / CHECKSUMS).unlink(missing_ok=True)  # whoever maps it from now on finds it unsound
                (folder / FILE).unlink(missing_ok=True)
        except (BlockingIOError, PermissionError):
            return False
    shutil.rmtree(folder, ignore_errors=True)
    return True
