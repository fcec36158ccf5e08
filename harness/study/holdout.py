"""Validation clips, taken from a split's training side. Nothing here sees a test clip."""

import json

import numpy as np
from numpy.typing import NDArray

from harness.data.splits import Indices, class_shares, nearest_share
from harness.data.store import Store
from harness.data.subjects import unify_subjects
from harness.errors import HarnessError

SHARE = 0.1
ENOUGH_PER_CLASS = 20  # with fewer, one clip is more than the 5% that the hard-class rule looks for
FEWEST_FOLDS = 3
MOST_LISTED = 10


def held_out_rows(store: Store, split: str, runs: int) -> list[tuple[int, ...]]:
    """For each of `runs` baselines, list the rows that it leaves out."""
    rows = store.rows(split, "train")
    labels = store.column("label")[rows]
    column = held_out_by(store, split, runs)
    if column == "clip":
        # Only one of a clip's copies is dealt out, and the others follow it.
        _, distinct, copy_of = np.unique(_originals(store)[rows], return_index=True, return_inverse=True)
        masks = [held[copy_of] for held in hold_out(labels[distinct], None, runs)]
    else:
        groups = np.unique(np.array(_group_names(store, split, column)), return_inverse=True)[1]
        masks = hold_out(labels, groups, runs)
    return [tuple(rows[held].tolist()) for held in masks]


def held_out_by(store: Store, split: str, runs: int) -> str:
    """Name the largest unit that is known, and that there are enough of."""
    for column in ("subject", "recording"):
        names = _group_names(store, split, column)
        if len(set(names) - {None}) < max(runs, FEWEST_FOLDS):
            continue
        if None in names:
            raise HarnessError(_explain_unknown(store, split, column))
        return column
    return "clip"


def _explain_unknown(store: Store, split: str, column: str) -> str:
    """Say which training clips lack their subject or recording, and how to go on."""
    ids = store.column("id")[store.rows(split, "train")]
    names = _group_names(store, split, column)
    unknown = [id for id, name in zip(ids, names, strict=True) if name is None]
    origin = store.manifest.origin
    dataset = json.dumps({"format": origin.format, "source": origin.location}, ensure_ascii=False)
    return (
        f"This study holds out whole {column}s for validation, but in {store.folder} the {column} is not known "
        f"for {len(unknown):,} of the training clips, such as {', '.join(unknown[:MOST_LISTED])}. "
        "One person could end up in both training and validation. Do one of these:\n"
        f"- Name each clip's {column} in the raw files, or list those clips in a file that `exclude` names. "
        f"The study's dataset must then give the raw files, and not only a `store`: {dataset}\n"
        "- Train on the store as it is, with nothing held out: remove `search`, `fit_weights` and `evaluate_on` "
        "from the study, and let `hard_classes` be null or a list of names."
    )


def _group_names(store: Store, split: str, column: str) -> list[str | None]:
    """List the subject or the recording of each training clip."""
    names = store.column(column)[store.rows(split, "train")]
    if column == "subject":
        return unify_subjects(names)
    return list(names)


def _originals(store: Store) -> Indices:
    """For each row, find the first row that has the same coordinates."""
    originals = np.arange(len(store.index))
    for copies in store.manifest.copies:
        originals[copies] = copies[0]
    return originals


def hold_out(labels: Indices, groups: Indices | None, runs: int) -> list[NDArray[np.bool_]]:
    """The same tenth for every run or, where a tenth is too few, a different fold for each.

    A group (a subject, say) is never divided. Without groups, each class is dealt out in turn.
    """
    folds = max(runs, FEWEST_FOLDS)
    tenth_is_enough = SHARE * len(labels) >= ENOUGH_PER_CLASS * len(set(labels.tolist()))
    if groups is None:
        turn = np.argsort(np.argsort(labels, kind="stable"))
        return [turn % round(1 / SHARE) == 0 if tenth_is_enough else turn % folds == run for run in range(runs)]
    shares = class_shares(labels, groups)
    if tenth_is_enough:
        return [nearest_share(shares, SHARE, spare=1)[groups]] * runs
    held, left = [], np.arange(len(shares))
    for folds_left in range(folds, folds - runs, -1):
        taken = left[nearest_share(shares[left], 1 / folds_left, spare=folds_left - 1)]
        held.append(np.isin(groups, taken))
        left = np.setdiff1d(left, taken)
    return held
