"""Progress while trials run: a live table on a terminal, and plain lines in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from harness.cli.status import overview, row, trial_table
from harness.study.agenda import Agenda
from harness.study.progress import Progress
from harness.terminal import say, stderr

LOG_INTERVAL = 30  # seconds between lines about one running trial


@contextmanager
def live_view(agenda: Agenda) -> Iterator[None]:
    logged: dict[tuple[str, int], float] = {}

    def log(trial: Progress) -> None:
        if trial.state == "failed":
            say(f"failed    {trial.label}: {trial.note}", style="red")
        elif trial.state == "interrupted":
            say(f"retrying  {trial.label} from epoch {trial.epoch}: {trial.note}", style="yellow")
        elif not stderr.is_terminal and (
            trial.state != "running" or trial.heard >= logged.get((trial.trial, trial.restarts), 0)
        ):
            logged[trial.trial, trial.restarts] = trial.heard + LOG_INTERVAL
            status, (_, _, epoch, loss, top1, _) = agenda.status(), row(trial)
            figures = f"epoch {epoch}" + f", loss {loss}" * bool(loss) + f", top-1 {top1}" * bool(top1)
            where = f" on {trial.where}" * bool(trial.where)
            say(f"{trial.state:9} {trial.label}{where}: {figures} [{status.title}: {overview(status)}]")

    def draw() -> Group:
        status = agenda.status()
        return Group(
            Text(f"{status.title}: {overview(status)}", "bold"), trial_table(status, max(1, stderr.height - 5))
        )

    agenda.on_change = log
    if stderr.is_terminal:
        with Live(console=stderr, get_renderable=draw, refresh_per_second=1, transient=True, redirect_stdout=False):
            yield
    else:
        yield
