"""Score fusion: a weighted sum of softmax scores, joined on clip id."""

from collections.abc import Sequence

import numpy as np

from harness.errors import HarnessError
from harness.scores import Scores


def fuse(streams: Sequence[Scores], weights: Sequence[float]) -> Scores:
    """The weights are scaled to sum to 1, so the result is again a probability. Rows are in order of id."""
    ordered = [scores.sorted_by_id() for scores in streams]
    for scores in ordered:
        _require_same_clips(ordered[0], scores)
    fused = np.average([scores.probabilities for scores in ordered], axis=0, weights=weights)
    return Scores(ordered[0].ids, ordered[0].labels, fused.astype(np.float32))


def _require_same_clips(first: Scores, other: Scores) -> None:
    if (repeated := other.ids[1:][other.ids[1:] == other.ids[:-1]]).size:
        raise HarnessError(f"Cannot fuse: clip {repeated[0]} is scored twice in one stream.")
    if (unmatched := np.setxor1d(first.ids, other.ids)).size:
        raise HarnessError(
            f"Cannot fuse scores of different clips: {unmatched.size} are not in every stream, "
            f"such as {', '.join(unmatched[:3])}."
        )
    if first.probabilities.shape != other.probabilities.shape:
        raise HarnessError("Cannot fuse: the streams have different numbers of classes.")
    if (relabelled := first.ids[first.labels != other.labels]).size:
        raise HarnessError(f"Cannot fuse: the streams disagree on the label of clip {relabelled[0]}.")
