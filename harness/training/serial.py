"""`--serial`: the trials one after another, in this process, without Ray."""

import contextlib
import time

import torch

from harness.artifacts import Epoch
from harness.failures import diagnose
from harness.study.agenda import Agenda, Job
from harness.training.loop import train


class _Stopped(BaseException):
    """A search has given up on the trial."""


def run_serially(agenda: Agenda) -> None:
    while (job := agenda.take()) or agenda.busy:
        if job:
            _run(agenda, job)
        else:
            time.sleep(1)  # until a trial's next try is due


def _run(agenda: Agenda, job: Job) -> None:
    def report(epochs: list[Epoch]) -> None:
        if not agenda.progressed(job, epochs):
            raise _Stopped

    torch.set_num_threads(job.request.cpu)
    agenda.started(job)
    failure = None
    try:
        with contextlib.suppress(_Stopped):
            train(job.order, report, torch.device("cuda" if job.request.gpu else "cpu"))
    except Exception as error:
        failure = diagnose(error)
    agenda.ended(job, failure)
