"""A store, fetched and decoded once on each machine into files that every trial there memory-maps."""

import json
import logging
import zlib
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness.data.store import FILE, Store
from harness.errors import HarnessError
from harness.files import Location, atomic, remove_partials, write_text
from harness.machine import cache_folder
from harness.readers.base import Points

POINTS, CHECKSUMS = "points.f32", "checksums.json"

log = logging.getLogger(__name__)


class Decoded(Store):
    """This machine's copy of the store with a given fingerprint. Once that exists, the store is not read."""

    def __init__(self, source: Location, fingerprint: str) -> None:
        folder = cache_folder() / fingerprint
        if not _is_sound(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not _is_sound(folder):
                    _decode(Store(source), fingerprint, folder)
        super().__init__(folder)
        # Copy-on-write because torch refuses read-only arrays. Nothing writes, so every page stays shared.
        mapped = np.asarray(np.memmap(folder / POINTS, np.float32, "c"))
        # (poses, joints, channels): every frame of every body of every clip, in row order
        self.poses: Points = mapped.reshape(-1, len(self.manifest.layout.joints), self.manifest.channels)


def _decode(store: Store, fingerprint: str, folder: Path) -> None:
    if store.manifest.fingerprint != fingerprint:
        raise HarnessError(f"{store.folder} has changed since the launch. Launch again.")
    if (folder / CHECKSUMS).exists():
        log.warning(f"The cache {folder} is damaged, so it is decoded again.")
        (folder / CHECKSUMS).unlink()
    remove_partials(folder)
    with atomic(folder / POINTS) as partial, partial.open("wb") as file:
        file.writelines(points.data for points in store.points())
    with atomic(folder / FILE) as partial:
        store.write_index(partial)
    write_text(folder / CHECKSUMS, _checksums(folder))


def _is_sound(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder).encode()
    except FileNotFoundError:
        return False


def _checksums(folder: Path) -> str:
    sums = dict.fromkeys((POINTS, FILE), 0)
    for name in sums:
        with (folder / name).open("rb") as file:
            while block := file.read(2**20):
                sums[name] = zlib.crc32(block, sums[name])
    return json.dumps(sums)
