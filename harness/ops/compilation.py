"""The time that compiling kernels takes, which is announced and kept out of an epoch's time."""

import logging

log = logging.getLogger(__name__)

_seconds = 0.0
_announced = False


def announce() -> None:
    """Say once in a process why nothing seems to happen."""
    global _announced
    if not _announced:
        _announced = True
        log.warning("Compiling kernels, which can take a minute or two. They are then kept on disk.")


def add_seconds(seconds: float) -> None:
    global _seconds
    _seconds += seconds


def seconds_so_far() -> float:
    return _seconds
