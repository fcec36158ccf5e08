"""Whether a model has been trained on a store's test clips, by their coordinates, whatever the store is called."""

import base64
import hashlib
import logging
from collections.abc import Iterable

from harness.data.store import Store
from harness.errors import HarnessError
from harness.readers.base import Points
from harness.task import Task

LENGTH = 8  # characters of a clip's mark
TOLERATED = 0.01  # of the test clips, with a warning, since real datasets have a few copies

log = logging.getLogger(__name__)


def marks(clips: Iterable[Points]) -> str:
    return "".join(base64.b64encode(hashlib.sha256(clip.data).digest())[:LENGTH].decode() for clip in clips)


def _each(joined: str) -> list[str]:
    return [joined[at : at + LENGTH] for at in range(0, len(joined), LENGTH)]


def require_unseen(model: Task, trained_split: str, store: Store, split: str, name: str) -> None:
    """Copies within the model's own split are the data's fault, and are pointed out elsewhere."""
    if not model.trained_on or (model.fingerprint, trained_split) == (store.manifest.fingerprint, split):
        return
    trained, tested = set(_each(model.trained_on)), _each(marks(store.clips(store.rows(split, "test"))))
    seen = sum(mark in trained for mark in tested)
    message = f"{name} was trained on {seen:,} of the {len(tested):,} test clips of {split} in {store.folder}."
    if seen > TOLERATED * len(tested):
        raise HarnessError(
            f"{message} Accuracy there would mean nothing. Keep its training clips out of the test side."
        )
    if seen:
        log.warning(message)
