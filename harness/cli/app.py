"""`harness`, and `python -m harness`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli.conventions import JsonOption, new_app, plain_errors

app = new_app(help="Skeleton-based action recognition. To run a study: python -m harness.launch CONFIG")

StoreArgument = Annotated[Path, typer.Argument(metavar="STORE", help="The store's folder.")]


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

        show_store(prepare(Source(format, source, exclude, skip_bad), store), as_json)


@app.command()
def inspect(store: StoreArgument, as_json: JsonOption = False) -> None:
    """Describe a store."""
    with plain_errors():
        from harness.cli.stores import show_store
        from harness.data.store import Store

        show_store(Store(store), as_json)
