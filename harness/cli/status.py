"""How the progress of a launch is shown, by the launch itself and by `harness status`."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from rich.table import Table

from harness.cli.conventions import print_json
from harness.cli.tables import table
from harness.errors import HarnessError
from harness.files import Location
from harness.study.progress import Progress, Status, read_status
from harness.terminal import stdout

ORDER = ("running", "failed", "interrupted", "queued", "waiting", "finished", "stopped")
HEADER = ("Trial", "State", "Epoch", "Loss", "Top-1", "Left")


def output_of(study: Location, overrides: Sequence[str]) -> Location:
    if isinstance(study, Path) and not study.is_dir() and (study.is_file() or study.suffix in (".yaml", ".yml")):
        from harness.study.spec import load_study

        return load_study(study, overrides).output
    if overrides:
        raise HarnessError(f"Overrides apply to a study file, and {study} is none.")
    return study


def show_status(output: Location, as_json: bool) -> None:
    status, alive = read_status(output)
    if status is None and not alive:
        raise HarnessError(
            f"No launch has written to {output}. Give the study's file with the overrides of its launch."
        )
    status = status or Status(title=output.name, running=False, trials=[])
    unfinished = any(trial.state != "finished" and not trial.candidate for trial in status.trials)
    stage = "running" if status.running else "starting" if alive else "stopped" if unfinished else "finished"
    if as_json:
        trials = [
            trial.model_dump(exclude={"share", "heard"}) | {"seconds_left": _left(trial)} for trial in status.trials
        ]
        print_json({"state": stage, "seconds_left": status.seconds_left(), "trials": trials})
        return
    stdout.print(
        f"{status.title}: " + (overview(status) if status.trials else "no trial yet"), style="bold", soft_wrap=True
    )
    if status.trials:
        stdout.print(trial_table(status))
    for trial in status.trials:
        if trial.state == "failed":
            stdout.print(f"{trial.label}: {trial.note}", style="red", soft_wrap=True)
    if stage == "starting":
        stdout.print("A launch is starting, or preparing its data.")
    elif stage == "stopped":
        stdout.print("No launch is running. Launch the study again to continue.")


def trial_table(status: Status, most: int | None = None) -> Table:
    return table(HEADER, map(row, sorted(status.trials, key=lambda trial: ORDER.index(trial.state))[:most]), labels=2)


def row(trial: Progress) -> tuple[str, ...]:
    state = trial.state + f" on {trial.where}" * (trial.state == "running" and bool(trial.where))
    state += f", try {trial.restarts + 1}" * (trial.state == "running" and trial.restarts > 0)
    loss = "" if trial.loss is None else f"{trial.loss:.3f}"
    top1 = "" if trial.top1 is None else "held out " * trial.held_out + f"{trial.top1:.1f}"
    return trial.label, state, f"{trial.epoch}/{trial.epochs}", loss, top1, _clock(_left(trial))


def overview(status: Status) -> str:
    count = Counter(trial.state for trial in status.trials)
    others = "".join(f", {count[state]} {state}" for state in ("stopped", "failed") if count[state])
    left = f", about {_clock(seconds)} left" if (seconds := status.seconds_left()) else ""
    return f"{count['finished']} of {len(status.trials)} finished{others}{left}"


def _left(trial: Progress) -> float | None:
    return trial.seconds_left() if trial.state == "running" else None


def _clock(seconds: float | None) -> str:
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))
