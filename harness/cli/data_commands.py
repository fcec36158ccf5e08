"""init, prepare, inspect and show."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli.conventions import (
    FORMATS,
    FormatOption,
    JsonOption,
    new_app,
    parse_location,
    plain_errors,
    print_json,
    require_local,
    require_suffix,
)
from harness.terminal import say, stdout

app = new_app()

StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder, on a disk or at s3://.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave damaged files and clips out, and go on.")]
LayoutOption = Annotated[str | None, typer.Option(metavar="L", help="A built-in skeleton, or a layout file.")]
People = Annotated[int | None, typer.Option(min=1, help="Keep at most this many in a clip, the actors first.")]
Third = Annotated[Literal["z", "score"] | None, typer.Option(help="What the third channel of arrays is.")]


@app.command(rich_help_panel="Data")
def init(
    source: Annotated[str, typer.Argument(help="Your raw files, or a store.")],
    out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.yaml"),
    format: FormatOption = None,
    layout: LayoutOption = None,
    people: People = None,
    third: Third = None,
    skip_bad: SkipBad = False,
    as_json: JsonOption = False,
) -> None:
    """Look at your data, and write a study that suits it."""
    with plain_errors():
        from harness.cli.stores import describe, show_store
        from harness.data.prepare import Source
        from harness.starter import start

        require_local(out)
        store, drafted, assumed = start(Source(format or "", source, None, skip_bad, layout, people, third), out)
        if drafted or assumed:
            guess = f"drafted in {drafted}" if drafted else f"taken to be {assumed}"
            look = shlex.join(["harness", "show", str(store.folder), store.column("id")[0]])
            say(f"Note: the skeleton is a guess, {guess}. Check it with: {look}", style="yellow")
        if as_json:
            print_json({"study": str(out), "store": str(store.folder)} | describe(store))
            return
        show_store(store, as_json=False)
        stdout.print(f"\nWrote {out}. Train with: python -m harness.launch {shlex.quote(str(out))}", soft_wrap=True)


@app.command(rich_help_panel="Data")
def prepare(
    format: Annotated[str, typer.Argument(help=f"{FORMATS} or synthetic.")],
    source: Annotated[str, typer.Argument(help="The raw files. For synthetic data: default.")],
    store: StoreArgument,
    layout: LayoutOption = None,
    people: People = None,
    third: Third = None,
    skip_bad: SkipBad = False,
    exclude: Annotated[Path | None, typer.Option(help="A text file that names clips to leave out.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn raw files into a Parquet store."""
    with plain_errors():
        from harness.cli.stores import show_store
        from harness.data.prepare import Source, prepare

        raw = Source(format, source, exclude, skip_bad, layout, people, third)
        show_store(prepare(raw, parse_location(store)), as_json)


@app.command(rich_help_panel="Data")
def inspect(store: StoreArgument, as_json: JsonOption = False) -> None:
    """Describe a store: classes, lengths, splits, skipped clips and duplicates."""
    with plain_errors():
        from harness.cli.stores import show_store
        from harness.data.store import Store

        show_store(Store(parse_location(store)), as_json)


@app.command(rich_help_panel="Data")
def show(
    store: StoreArgument,
    clip: Annotated[str, typer.Argument(help="Its id; or a class, for its first clip; or a row number.")],
    out: Annotated[Path | None, typer.Option(help="The GIF to write. Default: named after the clip.")] = None,
    fps: Annotated[float, typer.Option(min=0.1, max=50, help="Frames a second.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Animate a clip, as a GIF."""
    with plain_errors():
        from harness.animation import animate, is_animation
        from harness.cli.stores import find_row
        from harness.data.store import Store
        from harness.files import require_replaceable, write_bytes

        opened = Store(parse_location(store))
        rows = find_row(opened, clip)
        [id], [action], [points] = opened.column("id")[rows], opened.column("action")[rows], opened.clips(rows)
        out = require_suffix(out or Path(re.sub(r"[^\w-]+", "_", id)[:100] + ".gif"), ".gif")
        require_replaceable(out, "an animation from harness show", is_animation)
        write_bytes(out, animate(points, opened.manifest.layout, opened.manifest.planar, f"{id}: {action}", fps))
        if as_json:
            print_json({"id": id, "label": action, "file": str(out)})
        else:
            stdout.print(str(out), soft_wrap=True)
