"""A model's scores on the test side of a store's split."""

import itertools
import logging
from collections.abc import Iterable

import numpy as np

from harness.data.leaks import require_unseen
from harness.data.store import Store
from harness.errors import HarnessError, suggest
from harness.inference.checks import Verdict
from harness.inference.recogniser import BATCH, Recogniser
from harness.readers.base import Points
from harness.scores import Scores

log = logging.getLogger(__name__)


def evaluate(model: Recogniser, store: Store, split: str | None) -> Scores:
    """Score every test clip of a split. The labels are the model's class indices.

    Without `split`, it is the model's own, or the store's only one. A store that is clearly unlike the training data
    is refused. Single unusable clips are scored as they are in training, since leaving them out would flatter.
    """
    manifest = store.manifest
    model.task.require_same_skeleton(manifest.layout, manifest.planar, store.folder, "the model")
    is_own_data = model.task.fingerprint == manifest.fingerprint
    own_split = model.models[0].recipe.data.split
    if not split and is_own_data:
        split = own_split
    elif not split and len(manifest.splits) == 1:
        [split] = manifest.splits
    if not split or split not in manifest.splits:
        cause = f"has no split '{split}'" if split else "has several splits, so name one with --split"
        raise HarnessError(f"{store.folder} {cause}. {suggest(split or '', manifest.splits)}")

    rows = store.rows(split, "test")
    if not rows.size:
        raise HarnessError(f"The split {split} of {store.folder} has no test clips.")
    require_unseen(model.task, own_split, store, split, "The model")
    labels = _in_the_models_terms(model, store, store.column("label")[rows])
    if not is_own_data:
        _require_like_training(model, store.clips(rows), str(store.folder))

    batches = itertools.batched(map(model.clip, store.clips(rows)), BATCH)
    probabilities = np.concatenate([model.probabilities(batch) for batch in batches])
    return Scores(store.column("id")[rows].astype(str), labels, probabilities)


def _require_like_training(model: Recogniser, clips: Iterable[Points], name: str) -> None:
    verdict = Verdict(model.checks, name)
    for number, clip in enumerate(clips):
        verdict.add(number, model.checks.examine(model.clip(clip)))
    verdict.require_passing()


def _in_the_models_terms(model: Recogniser, store: Store, labels: np.ndarray) -> np.ndarray:
    """Classes are matched by name, or by number where one side has only numbers."""
    ours, theirs = model.classes, store.manifest.classes
    index = {name: label for label, name in enumerate(ours)}
    unknown = [theirs[label] for label in np.unique(labels) if theirs[label] not in index]
    if not unknown:
        return np.array([index.get(name, -1) for name in theirs], np.int64)[labels]
    if len(theirs) <= len(ours) and any(names == tuple(map(str, range(len(names)))) for names in (ours, theirs)):
        log.warning("The classes are matched by their order, since the model or the store has only numbers for them.")
        return labels.astype(np.int64)
    raise HarnessError(f"The model does not know {len(unknown)} classes of {store.folder}, such as '{unknown[0]}'.")
