"""The two output streams: results go to stdout, progress and errors to stderr."""

from rich.console import Console

# Markup is off because users' names and paths pass through, and `[bold]` is a valid class name.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str, style: str | None = None) -> None:
    """Print a line to stderr, unwrapped so that paths and commands can be copied."""
    stderr.print(message, style=style, soft_wrap=True)
