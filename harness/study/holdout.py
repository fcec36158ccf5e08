"""Validation clips, taken from a split's training side. Nothing here sees a test clip."""

import numpy as np
from numpy.typing import NDArray

from harness.data.splits import Indices, class_shares, nearest_share
from harness.data.store import Store

SHARE = 0.1
ENOUGH_PER_CLASS = 20  # with fewer, one clip is more than the 5% that the hard-class rule looks for
FEWEST_FOLDS = 3


def held_out_rows(store: Store, split: str, runs: int) -> list[tuple[int, ...]]:
    """For each of `runs` baselines, the rows that it leaves out."""
    rows = store.rows(split, "train")
    column = held_out_by(store, split, runs)
    groups = None if column == "clip" else np.unique(store.column(column)[rows], return_inverse=True)[1]
    return [tuple(rows[held].tolist()) for held in hold_out(store.column("label")[rows], groups, runs)]


def held_out_by(store: Store, split: str, runs: int) -> str:
    """The largest unit that is known, and that there are enough of."""
    for column in ("subject", "recording"):
        names = store.column(column)[store.rows(split, "train")]
        if all(names) and len(set(names)) >= max(runs, FEWEST_FOLDS):
            return column
    return "clip"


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
