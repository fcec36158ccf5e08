"""Accuracy measures over labels (N,) and class scores (N, classes)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def top_k(labels: NDArray[np.int64], scores: NDArray[np.float32], k: int) -> float:
    """Per cent of clips whose class is among the k highest scores. Ties go to the lower index."""
    highest = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return 100 * float((highest == labels[:, None]).any(axis=1).mean())


def confusion(labels: NDArray[np.int64], scores: NDArray[np.float32]) -> NDArray[np.int64]:
    """Counts by [true class, predicted class]."""
    classes = scores.shape[1]
    pairs = labels * classes + scores.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def mean_class(counts: NDArray[np.int64], classes: Sequence[int] | None = None) -> float | None:
    """Mean per-class accuracy in per cent, over those of `classes` (default: all) that have clips."""
    totals = counts.sum(axis=1)
    present = [c for c in (range(len(counts)) if classes is None else classes) if totals[c]]
    return 100 * float((counts.diagonal()[present] / totals[present]).mean()) if present else None
