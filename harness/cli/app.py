"""`harness`, and `python -m harness`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli.conventions import JsonOption, OverridesArgument, new_app, parse_location, plain_errors

app = new_app(help="Skeleton-based action recognition. To run a study: python -m harness.launch CONFIG")

StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder, on a disk or at s3://.")]


@app.command()
def prepare(
    format: Annotated[str, typer.Argument(help="ntu60, ntu120, sbu, ucla, pku-mmd or synthetic.")],
    source: Annotated[str, typer.Argument(help="The raw files. For synthetic data: default.")],
    store: StoreArgument,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave damaged files out, and go on.")] = False,
    exclude: Annotated[Path | None, typer.Option(help="A text file that names clips to leave out.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn raw files into a Parquet store."""
    with plain_errors():
        from harness.cli.stores import show_store
        from harness.data.prepare import Source, prepare

        show_store(prepare(Source(format, source, exclude, skip_bad), parse_location(store)), as_json)


@app.command()
def inspect(store: StoreArgument, as_json: JsonOption = False) -> None:
    """Describe a store."""
    with plain_errors():
        from harness.cli.stores import show_store
        from harness.data.store import Store

        show_store(Store(parse_location(store)), as_json)


@app.command()
def status(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or its output folder.")],
    overrides: OverridesArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Show each trial's state, epoch, top-1 and time left."""
    with plain_errors():
        from harness.cli.status import output_of, show_status

        show_status(output_of(parse_location(study), overrides or []), as_json)
