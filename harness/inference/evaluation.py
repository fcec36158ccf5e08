"""A model's scores on the test side of a store's split."""

import logging

import numpy as np

from harness.data.leaks import require_unseen
from harness.data.store import Store
from harness.errors import HarnessError, suggest
from harness.inference.recogniser import Recogniser
from harness.scores import Scores

log = logging.getLogger(__name__)


def evaluate(model: Recogniser, store: Store, split: str | None) -> Scores:
    """The labels are the model's class indices. Without `split`, it is the store's only one, or the model's own."""
    manifest, trained = store.manifest, model.models[0]
    model.task.require_same_skeleton(manifest.layout, manifest.planar, store.folder, "the model")
    own_data, own_split = model.task.fingerprint == manifest.fingerprint, trained.recipe.data.split
    split = split or (own_split if own_data else next(iter(manifest.splits)) if len(manifest.splits) == 1 else "")
    if split not in manifest.splits:
        cause = f"has no split '{split}'" if split else "has several splits, so name one with --split"
        raise HarnessError(f"{store.folder} {cause}. {suggest(split, manifest.splits)}")
    if not (rows := store.rows(split, "test")).size:
        raise HarnessError(f"The split {split} of {store.folder} has no test clips.")
    require_unseen(model.task, own_split, store, split, "The model")
    ids, labels = store.column("id")[rows].astype(str), _in_the_models_terms(model, store, store.column("label")[rows])
    clips = (
        (id, model.clip(points, f"{store.folder}, clip {id}"))
        for id, points in zip(ids, store.clips(rows), strict=True)
    )
    return Scores(ids, labels, np.stack([scores for _, scores in model.scored(clips)]))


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
