"""`harness`, and `python -m harness`."""

import shlex
from typing import Annotated

import typer

from harness import __version__
from harness.cli import data_commands, model_commands
from harness.cli.conventions import JsonOption, OverridesArgument, new_app, parse_location, plain_errors
from harness.errors import HarnessError

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or its output folder.")]

app = new_app(help="Skeleton-based action recognition. To run a study: python -m harness.launch CONFIG")
app.add_typer(data_commands.app)
app.add_typer(model_commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(rich_help_panel="Studies")
def status(
    study: StudyArgument,
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Show each trial's state, epoch, top-1 and time left."""
    with plain_errors():
        from harness.cli.status import output_of, show_status

        show_status(output_of(parse_location(study), overrides or []), as_json)


@app.command(rich_help_panel="Studies")
def report(study: StudyArgument, overrides: OverridesArgument = None, as_json: JsonOption = False) -> None:
    """Rebuild the report, tables and figures from whatever has finished. It needs no data."""
    with plain_errors():
        from harness.cli.results import show_results
        from harness.report import rebuild_report

        findings = rebuild_report(parse_location(study), overrides or [])
        show_results(findings, findings.output, as_json)


@app.command(hidden=True, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def launch(context: typer.Context) -> None:
    with plain_errors():
        raise HarnessError(f"To run a study: {shlex.join(['python', '-m', 'harness.launch', *context.args])}")
