"""What the benchmarks share: running a command, taking turns, and the table of results."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
INTERRUPTED = 130
Figures = dict[str, float]


class Failed(Exception):
    pass


class Row(NamedTuple):
    work: str
    ours: str
    other: str = ""
    ratio: str = ""


class Ran(NamedTuple):
    seconds: float
    peak_mib: float  # of the command's own process
    stdout: str

    def json(self) -> Any:
        return json.loads(self.stdout)


@dataclass(frozen=True)
class Bench:
    folder: Path  # scratch space
    peer: Path | None  # a checkout of Uason-Chen/CTR-GCN
    data: Path  # where the real datasets are
    rounds: int
    deadline: float | None = None  # on the monotonic clock

    def start(
        self,
        *arguments: object,
        interrupt_after: float = 0,
        kill_when: Callable[[], bool] | None = None,
        **variables: str,
    ) -> Callable[[], Ran]:
        """Start Python, and perhaps interrupt or kill it later. The function returned waits for it."""
        path = os.pathsep.join([str(ROOT), *sys.path])
        environment = os.environ | {"HARNESS_CACHE": str(self.folder / "cache"), "PYTHONPATH": path} | variables
        log = Path(tempfile.mkdtemp(dir=self.folder))
        with (log / "out").open("w") as out, (log / "err").open("w") as err:
            command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
            process = subprocess.Popen(command, env=environment, cwd=self.folder, stdout=out, stderr=err)
        peaks = [0.0]
        threading.Thread(target=_watch_peak, args=(process.pid, peaks), daemon=True).start()
        if interrupt_after:
            threading.Timer(interrupt_after, process.terminate).start()
        if kill_when:
            threading.Thread(target=_kill_when, args=(process.pid, kill_when), daemon=True).start()
        expected_codes = [0]
        if interrupt_after:
            expected_codes.append(INTERRUPTED)
        if kill_when:
            expected_codes.append(-signal.SIGKILL)

        def wait() -> Ran:
            alarm = threading.Timer(
                self.deadline - time.monotonic() if self.deadline else 86_400, os.kill, (process.pid, signal.SIGKILL)
            )
            alarm.daemon = True
            alarm.start()
            _, status = os.waitpid(process.pid, 0)
            alarm.cancel()
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            if self.deadline and time.monotonic() > self.deadline:
                raise Failed("out of time")
            if process.returncode not in expected_codes:
                raise Failed(f"{' '.join(command)} failed:\n{(log / 'err').read_text()[-2000:]}")
            return Ran(seconds, peaks[-1], (log / "out").read_text())

        return wait

    def python(self, *arguments: object, **variables: str) -> Ran:
        return self.start(*arguments, **variables)()

    def new_output(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def in_turns(self, sides: dict[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Each side's medians. The sides alternate, so a slow spell of the machine falls on all of them."""
        rounds = [{name: run() for name, run in sides.items()} for _ in range(self.rounds)]
        print(json.dumps(rounds), file=sys.stderr)
        return {
            name: {figure: statistics.median(one[name][figure] for one in rounds) for figure in rounds[0][name]}
            for name in sides
        }


def _watch_peak(pid: int, peaks: list[float]) -> None:
    """Note a process's peak MiB until it ends. The figure that `wait4` gives is never below this process's own."""
    with suppress(OSError):
        while peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peaks.append(int(peak[1]) / 1024)
            time.sleep(0.05)


def _kill_when(pid: int, is_time: Callable[[], bool]) -> None:
    while not is_time():
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)


@contextmanager
def watching_memory() -> Iterator[list[float]]:
    """Samples the MiB of all child processes together, in which a page that they share counts once."""
    done, samples = threading.Event(), [0.0]

    def watch() -> None:
        while not done.wait(0.25):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                samples.append(sum(child.memory_full_info().pss for child in children) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def print_rows(title: str, rows: Iterable[Row]) -> None:
    print(f"\n## {title}\n\n| Work | harness | Against | Ratio |\n|---|--:|--:|--:|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
