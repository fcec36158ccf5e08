"""What this process may use of the machine, container limits included."""

import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := _cgroup_limit("cpu.max"):
        allowed, period = quota
        return max(1, min(cores, allowed // period))
    return cores


def usable_memory() -> int:
    """In bytes."""
    return min([psutil.virtual_memory().available, *_cgroup_limit("memory.max")])


def _cgroup_limit(name: str) -> list[int]:
    fields = (CGROUP / name).read_text().split() if (CGROUP / name).exists() else []
    return [] if "max" in fields else [int(field) for field in fields]
