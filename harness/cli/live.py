"""Progress while trials run: a live table on a terminal, and plain lines in a log."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.text import Text

from harness.cli.tables import table
from harness.study.agenda import Agenda, Job
from harness.terminal import say, stderr

LOG_INTERVAL = 30  # seconds between lines about one running trial
ORDER = ("running", "failed", "queued", "waiting", "finished")


@contextmanager
def live_view(agenda: Agenda, title: str) -> Iterator[None]:
    jobs = list(agenda.jobs.values())
    logged: dict[str, float] = {}

    def log(job: Job) -> None:
        if job.status == "failed":
            say(f"failed    {job.label}: {job.failure}", style="red")
        elif not stderr.is_terminal and (job.status != "running" or job.heard >= logged.get(job.name, 0)):
            logged[job.name] = job.heard + LOG_INTERVAL
            _, _, epoch, loss, top1, _ = _row(job)
            figures = f"epoch {epoch}" + f", loss {loss}" * bool(loss) + f", top-1 {top1}" * bool(top1)
            say(f"{job.status:9} {job.label}: {figures} [{title}: {_overview(jobs)}]")

    def draw() -> Group:
        shown = sorted(jobs, key=lambda job: ORDER.index(job.status))[: max(1, stderr.height - 5)]
        header = ("Trial", "Status", "Epoch", "Loss", "Top-1", "Left")
        return Group(Text(f"{title}: {_overview(jobs)}", "bold"), table(header, map(_row, shown), labels=2))

    agenda.on_change = log
    if stderr.is_terminal:
        with Live(console=stderr, get_renderable=draw, refresh_per_second=1, transient=True, redirect_stdout=False):
            yield
    else:
        yield


def _row(job: Job) -> tuple[str, ...]:
    loss = f"{job.latest.loss:.3f}" if job.latest else ""
    top1 = "" if job.top1 is None else "held out " * job.holds_out + f"{job.top1:.1f}"
    left = _clock(_seconds_left(job, 0)) if job.status == "running" and job.epochs_timed else ""
    return job.label, job.status, f"{job.epochs_done}/{job.epochs}", loss, top1, left


def _seconds_left(job: Job, usual_epoch: float) -> float:
    epoch = job.seconds_timed / job.epochs_timed if job.epochs_timed else usual_epoch
    into_epoch = min(epoch, time.monotonic() - job.heard) if job.status == "running" else 0
    return max(0, (job.epochs - job.epochs_done) * epoch - into_epoch)


def study_seconds_left(jobs: list[Job]) -> float | None:
    """Trials that have not started are taken to be as fast as those that have."""
    timed = sum(job.epochs_timed for job in jobs)
    if not timed:
        return None
    usual_epoch = sum(job.seconds_timed for job in jobs) / timed
    left = [_seconds_left(job, usual_epoch) for job in jobs if job.status not in ("finished", "failed")]
    lanes = max(1, sum(job.status == "running" for job in jobs))
    return max([sum(left) / lanes, *left])


def _overview(jobs: list[Job]) -> str:
    count = Counter(job.status for job in jobs)
    left = study_seconds_left(jobs) if count["running"] else None
    failed = f", {count['failed']} failed" * bool(count["failed"])
    return f"{count['finished']} of {len(jobs)} finished{failed}" + (f", about {_clock(left)} left" if left else "")


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
