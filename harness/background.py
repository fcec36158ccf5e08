"""A chore that repeats beside the main work, and never holds that up for long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from harness.errors import HarnessError

LAST_SECONDS = 5  # storage may be unreachable, and Ctrl-C must still be prompt


@contextmanager
def repeating(chore: Callable[[], None], seconds: float, last: Callable[[], None]) -> Iterator[None]:
    """Run `chore` every so often, and `last` at the end. A turn that storage refuses is skipped."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(HarnessError, OSError):
                chore()
        with suppress(HarnessError, OSError):
            last()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(LAST_SECONDS)


def at_exit(last: Callable[[], None]) -> AbstractContextManager[None]:
    return repeating(lambda: None, threading.TIMEOUT_MAX, last)
