"""Where a launch's trials run: in this process, on a private Ray, or on a cluster. Ray and torch load only if used."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from harness.cli.live import live_view
from harness.errors import HarnessError
from harness.machine import usable_cores, usable_memory
from harness.own_code import network_sources
from harness.study.agenda import Agenda
from harness.study.plan import Plan
from harness.study.resources import Allocation, Machine, suitable
from harness.study.spec import Study
from harness.study.state import State
from harness.terminal import say

if TYPE_CHECKING:
    from harness.tune.access import Access


def this_machine(study: Study) -> list[Machine]:
    gpus = 0
    if study.resources.gpu != 0:
        from harness.gpu.devices import survey

        gpus = sum(not gpu.problem for gpu in survey())
    return suitable(study.resources, [Machine(usable_cores(), gpus, usable_memory())])


class Site(ABC):
    serial = False

    def __init__(self, study: Study) -> None:
        self.study = study

    def machines(self) -> list[Machine]:
        """Those that suit the study. There is at least one."""
        return this_machine(self.study)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Around all that the launch does, once the output is its own."""
        yield

    def check(self, state: State | None = None) -> None:
        """Refuse what cannot work here. Without a state, it is called before the minutes that preparation takes."""
        if state and state.undecided():
            _require_ray("since a search needs Tune's ASHA even with --serial")
        self.machines()

    def agenda(self, state: State) -> Agenda:
        return Agenda(state, Allocation(state, self.machines() if state.pending() else [], self.serial))

    @abstractmethod
    def run(self, agenda: Agenda) -> None: ...

    def conclude(self, state: State) -> None:
        if not self.serial and find_spec("ray"):
            from harness.tune.analysis import write_experiment

            write_experiment(state)


class Serial(Site):
    serial = True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        # OpenMP reads this as torch loads. By default, idle threads spin for milliseconds on shared cores.
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")

    def machines(self) -> list[Machine]:
        """The trials' threads obey OMP_NUM_THREADS, unless the study sets `resources.cpu`."""
        [machine] = super().machines()
        threads = os.environ.get("OMP_NUM_THREADS", "")
        if self.study.resources.cpu is None and threads.isdecimal() and 0 < int(threads) < machine.cores:
            return [machine._replace(cores=int(threads))]
        return [machine]

    def run(self, agenda: Agenda) -> None:
        from harness.training.serial import run_serially

        if agenda.state.undecided():
            from harness.tune.asha import Asha

            agenda.appoint(Asha)
        with live_view(agenda):
            run_serially(agenda)


class PrivateRay(Site):
    def __init__(self, study: Study, dashboard: bool) -> None:
        super().__init__(study)
        self.dashboard = dashboard

    def check(self, state: State | None = None) -> None:
        _require_ray("or add --serial")
        if self.dashboard and not find_spec("aiohttp_cors"):
            raise HarnessError("--dashboard needs Ray's extras: pip install 'ray[default]'")
        super().check(state)

    def run(self, agenda: Agenda) -> None:
        from harness.tune.local import local_ray

        [machine] = agenda.allocation.machines
        if machine.gpus and self.study.resources.gpu is None:
            from harness.training.sharing import share_gpus

            share_gpus(agenda.allocation)
        say(f"Starting Ray on {machine.cores} cores and {machine.gpus} GPUs")
        with local_ray(machine, self.dashboard), live_view(agenda):
            from harness.tune.tuner import run_on_tune

            run_on_tune(agenda)


class Cluster(Site):
    access: "Access"

    def __init__(self, plan: Plan, address: str) -> None:
        super().__init__(plan.study)
        self.address = address
        models = {cell.recipe.model for cell in plan.cells if cell.recipe.model.is_custom}
        sources = {source for model in models for source in network_sources(model)}
        # A job has sent its working directory already, and an installed package may be large and compiled.
        self.modules = sorted(path for path in sources if not {"working_dir_files", "site-packages"} & set(path.parts))

    def machines(self) -> list[Machine]:
        from harness.tune import cluster

        return suitable(self.study.resources, cluster.machines(), cluster=True)

    @contextmanager
    def connected(self) -> Iterator[None]:
        _require_ray("or leave --address out")
        from harness.tune import access, cluster

        with cluster.joined(self.address, self.modules), access.offering(self.study.output.absolute()) as self.access:
            yield

    def check(self, state: State | None = None) -> None:
        from harness.tune import cluster

        self.access.stores = [store.folder.absolute() for store in state.stores.values()] if state else []
        machines = self.machines()
        cluster.require_access(self.access, needs_gpu=self.study.resources.gpu != 0 and machines[0].gpus > 0)

    def run(self, agenda: Agenda) -> None:
        from harness.tune.tuner import run_on_tune

        machines = agenda.allocation.machines
        cores, gpus = sum(machine.cores for machine in machines), sum(machine.gpus for machine in machines)
        say(f"The cluster offers {len(machines)} suitable nodes, with {cores} cores and {gpus} GPUs")
        with live_view(agenda):
            run_on_tune(agenda, self.access)


def _require_ray(otherwise: str) -> None:
    if not find_spec("ray"):
        raise HarnessError(f"Ray is not installed. Run `pip install 'ray[tune]'`, {otherwise}.")
