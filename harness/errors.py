"""Errors that a user can act on. The commands print them without a traceback."""

import difflib
import errno
from collections.abc import Iterable

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM)


class HarnessError(Exception):
    """Its message names the file or key, the cause and the remedy."""


class Damaged(HarnessError):
    def __init__(self, file: object, cause: str, line: int | None = None) -> None:
        super().__init__(f"{file}{f', line {line}' if line else ''}: {cause}")


class GpuUnavailable(HarnessError):
    """A GPU is broken or full. The trial is not at fault, and may work on another one or later."""


class BadRecipe(HarnessError):
    """A training that cannot succeed with its settings."""


class DiskFull(HarnessError):
    """A file that was not written for lack of space."""


class Unreachable(HarnessError):
    """Storage that does not answer now, and may later."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The second half of an error about an unknown name: the nearest valid one, else the choices."""
    choices = list(valid)
    in_section = [choice for choice in choices if choice.endswith(f".{name}")]
    if nearest := in_section or difflib.get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    if not choices:
        return "None is defined."
    return f"Choose from: {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}."


def require_known_version(what: str, found: int, known: int) -> None:
    if found > known:
        raise HarnessError(f"{what} has format version {found}, and this harness reads up to {known}. Upgrade harness.")
