"""`--serial`: the trials one after another, in this process, without Ray."""

import contextlib
import functools

import torch

from harness.study.agenda import Agenda
from harness.study.plan import Key
from harness.study.resources import Request
from harness.training.loop import train


def run_serially(agenda: Agenda, requests: dict[Key, Request]) -> None:
    while trial := agenda.take():
        request = requests[agenda.key(trial.name)]
        torch.set_num_threads(request.cpu)
        device = torch.device("cuda" if request.gpu else "cpu")
        agenda.started(trial.name)
        with contextlib.suppress(Exception):  # its cause is in the trial's folder, and the others go on
            train(trial, agenda.folder(trial.name), functools.partial(agenda.progressed, trial.name), device)
        agenda.ended(trial.name)
