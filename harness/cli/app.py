"""`harness`, and `python -m harness`."""

from typing import Annotated

import typer

from harness.cli import data_commands, model_commands
from harness.cli.conventions import JsonOption, OverridesArgument, new_app, parse_location, plain_errors

app = new_app(help="Skeleton-based action recognition. To run a study: python -m harness.launch CONFIG")
app.add_typer(data_commands.app)
app.add_typer(model_commands.app)


@app.command(rich_help_panel="Studies")
def status(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or its output folder.")],
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Show each trial's state, epoch, top-1 and time left."""
    with plain_errors():
        from harness.cli.status import output_of, show_status

        show_status(output_of(parse_location(study), overrides or []), as_json)
