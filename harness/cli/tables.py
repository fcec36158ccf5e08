"""Tables on the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from harness.terminal import stdout


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> Table:
    """The first `labels` columns are text, and the rest figures."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(header):
        made.add_column(Text(name), justify="left" if column < labels else "right", overflow="fold")
    for row in rows:
        made.add_row(*map(Text, row))
    return made


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> None:
    stdout.print(f"\n{title}", style="bold", soft_wrap=True)
    stdout.print(table(header, rows, labels))
