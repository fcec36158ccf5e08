"""What this process may use of the machine, container limits included."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from harness.errors import DISK_FULL, DiskFull

CGROUP = Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := _cgroup_limit("cpu.max"):
        allowed, period = quota
        return max(1, min(cores, allowed // period))
    return cores


def usable_memory() -> int:
    """In bytes."""
    return min([psutil.virtual_memory().available, *_cgroup_limit("memory.max")])


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else f"{platform.machine()} CPU"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harness"
    return Path(os.environ.get("HARNESS_CACHE") or default).expanduser().absolute()


def full_cache_error(folder: Path) -> DiskFull:
    """Make the error that says what to do about a lack of space for the cache."""
    return DiskFull(
        f"The disk of the cache, {folder}, is full. Free some space there, or set HARNESS_CACHE to a folder "
        "on a larger disk, and run the same command again."
    )


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a file that is gone afterwards. It is in the cache if that can be written, since /tmp is often memory."""
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir())
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise full_cache_error(folder) from None


def python_module(name: str, *arguments: str, seconds: float, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Run a module in a new process that can import what this one can. It is killed after that many seconds."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", name, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=seconds, env=environment)


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, only to fault them in again in the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def _cgroup_limit(name: str) -> list[int]:
    fields = (CGROUP / name).read_text().split() if (CGROUP / name).exists() else []
    return [] if "max" in fields else [int(field) for field in fields]
