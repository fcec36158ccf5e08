"""What this process may use of the machine, container limits included."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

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


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, only to fault them in again in the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def _cgroup_limit(name: str) -> list[int]:
    fields = (CGROUP / name).read_text().split() if (CGROUP / name).exists() else []
    return [] if "max" in fields else [int(field) for field in fields]
