"""`python -m harness.launch CONFIG`: the one place that joins plan, run, fuse and report.

Imports are inside the functions so that `--help` loads nothing, and torch and Ray load only to train.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.conventions import JsonOption, new_app, plain_errors
from harness.errors import HarnessError
from harness.terminal import say

if TYPE_CHECKING:
    from harness.study.agenda import Agenda
    from harness.study.estimate import Estimate
    from harness.study.plan import Plan
    from harness.study.resources import Machine
    from harness.study.state import OldCode, State

app = new_app()


@app.command(no_args_is_help=True)
def launch(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A study file.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=10.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan. This needs no data.")] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="A dry run that also times a few steps, to give the hours.")
    ] = False,
    serial: Annotated[bool, typer.Option("--serial", help="One trial at a time, here, without Ray.")] = False,
    keep_old: Annotated[bool, typer.Option("--keep-old", help="Use trials that other training code finished.")] = False,
    retrain_old: Annotated[bool, typer.Option("--retrain-old", help="Train those trials again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Prepare the data if needed, train what is missing, fuse, and report."""
    with plain_errors("Interrupted. Run the same command again to continue from the last finished epoch."):
        from harness.study.plan import make_plan
        from harness.study.spec import load_study

        if keep_old and retrain_old:
            raise HarnessError("Choose one of --keep-old and --retrain-old.")
        old_code: OldCode | None = "keep" if keep_old else "retrain" if retrain_old else None
        plan = make_plan(load_study(config, overrides or ()))
        if dry_run or estimate:
            preview(plan, old_code, estimate, serial, as_json)
        else:
            run(plan, old_code, serial, as_json)


def preview(plan: "Plan", old_code: "OldCode | None", estimate: bool, serial: bool, as_json: bool) -> None:
    from harness.cli.studies import show_plan
    from harness.readers.base import MissingDataset
    from harness.study.datasets import locate
    from harness.study.state import State

    stores = {}
    for name in plan.datasets:
        try:
            if store := locate(plan.study, name).store:
                stores[name] = store
        except MissingDataset as error:
            say(f"Note: {str(error).splitlines()[0]}")
    state = State(plan, stores, old_code)
    show_plan(state, estimated(state, serial) if estimate else None, as_json)
    if question := old_code_question(state):
        say(question)


def estimated(state: "State", serial: bool) -> "Estimate":
    from harness.study.estimate import estimate
    from harness.study.resources import requests
    from harness.training.pace import measure

    say("Timing a few steps of each kind of training")
    machine, timed = suitable_machine(state.plan), functools.partial(measure, speedups=state.plan.study.gpu_speedups)
    return estimate(state, machine, requests(state, machine, serial), timed, serial)


def run(plan: "Plan", old_code: "OldCode | None", serial: bool, as_json: bool) -> None:
    from harness.cli.studies import show_results
    from harness.files import sole_writer
    from harness.report import write_report
    from harness.study.agenda import Agenda
    from harness.study.checks import plan_notes
    from harness.study.datasets import locate
    from harness.study.state import State

    datasets = {name: locate(plan.study, name) for name in plan.datasets}
    if not all(dataset.store for dataset in datasets.values()):
        suitable_machine(plan)  # before the minutes that preparation can take
    with sole_writer(plan.study.output):
        state = State(plan, {name: dataset.prepared() for name, dataset in datasets.items()}, old_code)
        if question := old_code_question(state):
            raise HarnessError(question)
        for note in plan_notes(plan, state.stores):
            say(f"Note: {note}", style="yellow")
        agenda = Agenda(state)
        say(f"{len(plan.cells)} cells, {len(plan.trainings)} trainings, {len(agenda.jobs)} to train")
        if agenda.jobs:
            train(agenda, suitable_machine(plan), serial)
        failures = {job.label: job.failure for job in agenda.jobs.values() if job.status == "failed"}
        results = write_report(state, failures)
    trained = sum(job.status == "finished" and job.latest is not None for job in agenda.jobs.values())
    show_results(state, results, trained, failures, as_json)
    if pending := len(state.pending()):
        causes = "".join(f"\n  {label}: {cause}" for label, cause in failures.items())
        waiting = f"\n  {pending - len(failures)} more depend on those." * (pending > len(failures))
        raise HarnessError(f"{pending} of {len(plan.trainings)} trainings did not finish.{causes}{waiting}")


def old_code_question(state: "State") -> str | None:
    old = state.from_old_code()
    if not old or state.old_code:
        return None
    return (
        f"The training code has changed since {len(old)} of this study's trials finished, such as {old[0]}.\n"
        "Add --keep-old to use them as they are (the report will say so), or --retrain-old to train them "
        f"again (the old ones move to {state.plan.study.output / 'replaced'})."
    )


def suitable_machine(plan: "Plan") -> "Machine":
    from harness.machine import usable_cores, usable_memory
    from harness.study.resources import Machine, require_feasible

    gpus = 0
    if plan.study.resources.gpu != 0:
        import torch

        gpus = torch.cuda.device_count()
    machine = Machine(usable_cores(), gpus, usable_memory())
    require_feasible(plan.study.resources, machine)
    return machine


def train(agenda: "Agenda", machine: "Machine", serial: bool) -> None:
    from importlib.util import find_spec

    from harness.cli.live import live_view
    from harness.study.resources import requests

    state = agenda.state
    synthetic = any(store.manifest.origin.format == "synthetic" for store in state.stores.values())
    view = live_view(agenda, state.output.name + " (synthetic data)" * synthetic)
    if serial:
        from harness.training.serial import run_serially

        with view:
            run_serially(agenda, requests(state, machine, serial))
    elif not find_spec("ray"):
        raise HarnessError("Ray is not installed. Run `pip install 'ray[tune]'`, or add --serial.")
    else:
        from harness.tune.local import local_ray

        say(f"Starting Ray on {machine.cores} cores and {machine.gpus} GPUs. TensorBoard's logs go to "
            f"{state.plan.study.output / 'tune'}")  # fmt: skip
        with local_ray(machine), view:
            from harness.tune.tuner import run_on_tune

            run_on_tune(agenda, requests(state, machine, serial))


if __name__ == "__main__":
    app(prog_name="python -m harness.launch")
