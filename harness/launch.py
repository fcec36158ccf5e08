"""`python -m harness.launch CONFIG`: the one place that joins plan, run, fuse and report.

Imports are inside the functions so that `--help` loads nothing, and torch and Ray load only to train.
"""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.conventions import JsonOption, OverridesArgument, new_app, plain_errors
from harness.errors import HarnessError
from harness.terminal import say

if TYPE_CHECKING:
    from harness.config import Recipe
    from harness.fingerprints import Probe
    from harness.sites import Site
    from harness.study.agenda import Agenda
    from harness.study.code_checks import OldCode, Prober
    from harness.study.estimate import Estimate
    from harness.study.plan import Plan
    from harness.study.state import State
    from harness.task import Task

IN_RAY_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"

app = new_app()


@app.command(no_args_is_help=True)
def launch(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A study file.")],
    overrides: OverridesArgument = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan. This needs no data.")] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="A dry run that also times a few steps, to give the hours.")
    ] = False,
    serial: Annotated[bool, typer.Option("--serial", help="One trial at a time, here, without Ray.")] = False,
    address: Annotated[
        str | None, typer.Option(metavar="A", help="Run on a Ray cluster: auto, or its head's HOST:PORT.")
    ] = None,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Serve Ray's dashboard on loopback.")] = False,
    keep_old: Annotated[bool, typer.Option("--keep-old", help="Use trials whose code computes otherwise.")] = False,
    retrain_old: Annotated[bool, typer.Option("--retrain-old", help="Train those trials again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Prepare the data if needed, train what is missing, fuse, and report."""
    with plain_errors("Interrupted. Run the same command again to continue from the last finished epoch."):
        from harness.study.plan import make_plan
        from harness.study.spec import load_study

        require_at_most_one({"--keep-old": keep_old, "--retrain-old": retrain_old})
        require_at_most_one({"--serial": serial, "--address": address, "--dashboard": dashboard})
        require_at_most_one({"--estimate, which times this machine,": estimate, "--address": address})
        old_code: OldCode | None = "keep" if keep_old else "retrain" if retrain_old else None
        plan = make_plan(load_study(config, overrides or ()))
        site = choose_site(plan, serial, address, dashboard)
        if dry_run or estimate:
            preview(plan, old_code, site if estimate else None, as_json)
        else:
            run(plan, config, old_code, site, as_json)


def require_at_most_one(options: dict[str, object]) -> None:
    if len(given := [name for name, value in options.items() if value]) > 1:
        raise HarnessError(f"Choose one of {' and '.join(given)}.")


def choose_site(plan: "Plan", serial: bool, address: str | None, dashboard: bool) -> "Site":
    from harness import sites

    if serial:
        return sites.Serial(plan.study)
    if address is not None or IN_RAY_JOB in os.environ:
        return sites.Cluster(plan, "auto" if address is None else address)
    return sites.PrivateRay(plan.study, dashboard)


def preview(plan: "Plan", old_code: "OldCode | None", estimate_on: "Site | None", as_json: bool) -> None:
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
    state = State(plan, stores, old_code, make_prober())
    show_plan(state, estimated(state, estimate_on) if estimate_on else None, as_json)
    if question := old_code_question(state):
        say(question)


def estimated(state: "State", site: "Site") -> "Estimate":
    from harness.study.estimate import estimate
    from harness.study.resources import Allocation
    from harness.training.pace import measure

    say("Timing a few steps of each kind of training")
    timed = functools.partial(measure, speedups=state.plan.study.gpu_speedups)
    return estimate(Allocation(state, site.machines(), site.serial), timed)


def run(plan: "Plan", config: Path, old_code: "OldCode | None", site: "Site", as_json: bool) -> None:
    from harness.cli.results import show_results
    from harness.locks import sole_writer
    from harness.report import clear_up, write_report
    from harness.report.findings import Findings
    from harness.report.ownership import require_own_files
    from harness.study.checks import require_lasting
    from harness.study.datasets import locate_all
    from harness.study.outline import Outliner
    from harness.study.progress import close_last_status, publishing
    from harness.study.state import State

    require_lasting(plan.study.output)
    require_own_files(plan.study)
    datasets = locate_all(plan.study, plan.datasets)
    with sole_writer(plan.study.output), site.connected():
        close_last_status(plan.study.output)
        clear_up(plan.study.output)
        if not all(dataset.store for dataset in datasets.values()):
            site.check()
        stores = {name: dataset.prepared() for name, dataset in datasets.items()}
        state = State(plan, stores, old_code, make_prober())
        question = old_code_question(state)
        state.save_code_checks()
        if question:
            raise HarnessError(question)
        outliner = Outliner(state, config)
        for note in outliner.notes:
            say(f"Note: {note}", style="yellow")
        say(f"{len(plan.cells)} cells, {len(plan.trainings)} trainings, {len(state.pending())} to train")
        if state.pending():
            site.check(state)
        agenda = site.agenda(state)
        agenda.on_settled = outliner.refresh
        with publishing(state.output, agenda.status):
            if state.pending():
                outliner.refresh()
                site.run(agenda)
            state.save_code_checks()
            findings = Findings(state.output, outliner.write(agenda.failures()))
            write_report(findings)
            site.conclude(state)
    show_results(findings, plan.study.output, as_json, agenda.trained)
    if state.pending():
        raise HarnessError(describe_unfinished(agenda))


def describe_unfinished(agenda: "Agenda") -> str:
    state = agenda.state
    lines = [f"{len(state.pending())} of {len(state.plan.trainings)} trainings did not finish."]
    lines += [f"  {label}: {cause}" for label, cause in agenda.failures().items()]
    waiting = sum(progress.state == "waiting" for progress in agenda.trainings.values())
    if waiting:
        lines.append(f"  {waiting} more depend on those.")
    if not agenda.is_hopeless:
        lines.append("Launching again continues each from its last finished epoch.")
    return "\n".join(lines)


def make_prober() -> "Prober":
    """Make the function that probes today's code. It loads torch only if it is called, and then says why."""
    announced = False

    def prober(recipe: "Recipe", task: "Task") -> "Probe | None":
        nonlocal announced
        if not announced:
            say("The harness has changed since some trials began. Checking whether it still computes the same")
            announced = True
        from harness.training.probe import probe_training

        return probe_training(recipe, task)

    return prober


def old_code_question(state: "State") -> str | None:
    """Word the choice that the user has to make about trials from other code, if there is one."""
    unanswered = {name: check for name, check in state.old_code_checks() if check.verdict == "changed"}
    if not unanswered:
        return None
    example = max(unanswered, key=lambda name: len(unanswered[name].differences))
    if differences := unanswered[example].differences:
        evidence = f"For {example}, it now gives other figures in: {', '.join(differences)}."
    else:
        evidence = f"There is no probe of {example} to show whether it still computes the same."
    return (
        f"The training code has changed since {len(unanswered)} of this study's trials began. {evidence}\n"
        "Add --keep-old to use and continue them as they are (the report will say so), or --retrain-old to train "
        f"them again (the old ones move to {state.plan.study.output / 'replaced'}). Your answer is remembered."
    )


if __name__ == "__main__":
    app(prog_name="python -m harness.launch")
