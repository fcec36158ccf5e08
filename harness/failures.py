"""Why a trial ended without a result, and whether it is worth another try."""

import errno
import traceback
from collections import Counter
from typing import Literal, NamedTuple

from harness.errors import BadRecipe, GpuUnavailable, HarnessError, Unreachable

# Each limit counts the setbacks of one trial since it last finished an epoch.
MOST_DEATHS = 50
MOST_DEATHS_ON_ONE_NODE = 5  # a lost node kills a trial only once, so this is the trial's own doing
PAUSES = (5, 15, 30, 60, 120, 300, 300, 300)  # seconds before each new try after an error of the storage or the GPU

NETWORK_FILESYSTEM = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)
LESS_MEMORY = (
    "Halve train.batch_size and double train.accumulate, which keeps the size of a step; lower data.frames or "
    "model.width; or run fewer trials at once, by raising resources.gpu or resources.cpu."
)


class Failure(NamedTuple):
    kind: Literal["recipe", "storage", "gpu", "death", "other"]
    cause: str
    details: str = ""


def diagnose(error: Exception) -> Failure:
    if isinstance(error, Unreachable) or (isinstance(error, OSError) and error.errno in NETWORK_FILESYSTEM):
        return Failure("storage", str(error))
    if isinstance(error, GpuUnavailable):
        return Failure("gpu", str(error))
    if isinstance(error, HarnessError):
        return Failure("recipe" if isinstance(error, BadRecipe) else "other", str(error))
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    return Failure("other", summary, "".join(traceback.format_exception(error)))


def death(details: str = "") -> Failure:
    return Failure("death", "Its process or its node was lost.", details)


class Setbacks:
    def __init__(self) -> None:
        self._deaths: Counter[str] = Counter()  # by node
        self._pauses = iter(PAUSES)

    def pause(self, failure: Failure, node: str) -> float | None:
        """Seconds until the next try, or None if there should be none."""
        if failure.kind == "death":
            self._deaths[node] += 1
            return 0 if self._deaths[node] < MOST_DEATHS_ON_ONE_NODE and self._deaths.total() < MOST_DEATHS else None
        return next(self._pauses, None) if failure.kind in ("storage", "gpu") else None

    def verdict(self, failure: Failure) -> str:
        """The cause to give when the tries are spent."""
        if failure.kind != "death":
            return failure.cause
        if len(self._deaths) > MOST_DEATHS_ON_ONE_NODE:
            return f"It lost its node {self._deaths.total()} times in one epoch. Use nodes that last an epoch."
        return (
            f"Its process died {self._deaths.total()} times in one epoch, which usually means that memory ran out. "
            + LESS_MEMORY
        )
