"""What every command does alike."""

import io
import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.errors import HarnessError
from harness.terminal import say

if TYPE_CHECKING:
    from harness.files import Location

FORMATS = "csv, npy, pyskl, ctrgcn-npz, kinetics, openpose, ntu60, ntu120, sbu, ucla, pku-mmd"

FormatOption = Annotated[str | None, typer.Option(metavar="F", help=f"{FORMATS}. Default: by the files.")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=10.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def new_app(**settings: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, **settings)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Note: {record.getMessage()}", style="yellow")


@contextmanager
def plain_errors(if_interrupted: str = "Interrupted.") -> Iterator[None]:
    """A user's mistake, a refusal by the system or an interruption ends in a message, not a traceback."""
    logging.getLogger("harness").handlers = [_Notes()]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does with what the locale cannot show
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (HarnessError, OSError) as error:
        say(f"Error: {error}", style="red")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        say(if_interrupted, style="yellow")
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def parse_location(text: str) -> "Location":
    from harness.files import location

    try:
        return location(text)
    except ValueError as error:
        raise HarnessError(str(error)) from None


def require_local(out: Path) -> None:
    """Refuse an s3:// address as an output. As a path, it would make a local folder named `s3:`."""
    if out.parts and out.parts[0].lower() == "s3:":
        raise HarnessError("This command writes only to a disk. Name a local file, and copy that to the bucket.")


def require_suffix(out: Path, suffix: str) -> Path:
    """Refuse an output of the wrong kind, which usually means that the arguments are in the wrong order."""
    require_local(out)
    if out.suffix.lower() != suffix:
        raise HarnessError(f"{out} is to be written, so its name should end in {suffix}.")
    return out


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))
