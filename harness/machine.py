"""What this process may use of the machine, container limits included."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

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


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else f"{platform.machine()} CPU"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harness"
    return Path(os.environ.get("HARNESS_CACHE") or default).expanduser().absolute()


def scratch_file() -> IO[bytes]:
    """Gone once it is closed. Not in /tmp, which is often memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_folder())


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
