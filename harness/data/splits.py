"""Dividing clips by whole groups, and the split of data that comes without one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

TEST_SHARE = 0.2

Indices = NDArray[np.int64]


def choose_test_subjects(labels: Indices, subjects: Sequence[str | None]) -> NDArray[np.bool_]:
    """Mark the clips of whole subjects who together have about a fifth of each class."""
    groups = np.unique(np.array(subjects), return_inverse=True)[1]
    return nearest_share(class_shares(labels, groups), TEST_SHARE, spare=1)[groups]


def choose_test_clips(labels: Indices, contents: Sequence[bytes]) -> NDArray[np.bool_]:
    """Mark about a fifth of the clips of each class.

    `contents` has a digest of each clip. It shuffles them repeatably, and keeps copies of one clip on one side.
    """
    by_class: dict[int, set[bytes]] = {}
    for label, content in zip(labels.tolist(), contents, strict=True):
        by_class.setdefault(label, set()).add(content)
    tested: set[bytes] = set()
    for distinct in by_class.values():
        wanted = max(1, round(TEST_SHARE * len(distinct)))
        count = min(wanted, len(distinct) - 1)  # one stays for training
        tested.update(sorted(distinct)[:count])
    return np.array([content in tested for content in contents])


def class_shares(labels: Indices, groups: Indices) -> NDArray[np.float64]:
    """(groups, classes): the share of each class that each group holds."""
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    return counts / counts.sum(axis=0).clip(min=1)


def nearest_share(shares: NDArray[np.float64], share: float, spare: int) -> NDArray[np.bool_]:
    """Groups that together come close to `share` of every class, leaving at least `spare` groups.

    Subjects differ tenfold in size and need not perform every class, so they are chosen by their clips.
    """
    wanted = share * shares.sum(axis=0)
    chosen = np.full(len(shares), spare == 0)
    while chosen.sum() < len(shares) - spare:
        errors = np.where(chosen, np.inf, np.square(wanted - shares).sum(axis=1))
        if chosen.any() and errors.min() >= np.square(wanted).sum():
            break
        chosen[errors.argmin()] = True
        wanted = wanted - shares[errors.argmin()]
    return chosen
