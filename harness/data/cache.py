"""A store's coordinates, decoded once on each machine into a file that every trial memory-maps."""

import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness.data.store import Store
from harness.files import atomic, remove_partials
from harness.readers.base import Points


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harness"
    return Path(os.environ.get("HARNESS_CACHE") or default).expanduser().absolute()


def mapped_points(store: Store) -> Points:
    """(poses, joints, channels): every frame of every body of every clip, in row order."""
    manifest = store.manifest
    poses = int((store.column("bodies").astype(np.int64) * store.column("frames")).sum())
    shape = (poses, len(manifest.layout.joints), manifest.channels)
    path = cache_folder() / manifest.fingerprint / "points.f32"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("lock")):
        if not path.exists() or path.stat().st_size != 4 * np.prod(shape):
            remove_partials(path.parent)
            with atomic(path) as partial, partial.open("wb") as file:
                file.writelines(points.data for points in store.points())
    # Copy-on-write because torch refuses read-only arrays. Nothing writes, so every page stays shared.
    return np.asarray(np.memmap(path, np.float32, "c", shape=shape))
