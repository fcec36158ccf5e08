"""Score fusion: a weighted sum of softmax scores, joined on clip id."""

from collections.abc import Sequence

import numpy as np

from harness.errors import HarnessError
from harness.scores import Scores

EM_STEPS = 300
PRIOR_CLIPS = 10  # that the usual weights count for
USUAL_WEIGHTS = {"joint": 0.6, "bone": 0.6, "joint_vel": 0.4, "bone_vel": 0.4}


def usual_weights(streams: Sequence[str | None]) -> list[float]:
    """The field's usual weight for each stream. If a stream is not known, all weigh the same."""
    if all(stream in USUAL_WEIGHTS for stream in streams):
        return [USUAL_WEIGHTS[str(stream)] for stream in streams]
    return [1.0] * len(streams)


def fuse(
    streams: Sequence[Scores], weights: Sequence[float], logits: bool = False, names: Sequence[str] = ()
) -> Scores:
    """The weights are scaled to sum to 1, so the result is again a probability. Rows are in order of id.

    `logits` sums those instead, as CTR-GCN does. `names` are for errors.
    """
    ordered = [scores.sorted_by_id() for scores in streams]
    names = names or [f"stream {number + 1}" for number in range(len(streams))]
    for scores, name in zip(ordered, names, strict=True):
        _require_same_clips(ordered[0], scores, (names[0], name))
    stacked = np.array([scores.probabilities for scores in ordered])
    if logits:
        fused = np.exp(np.average(np.log(stacked.astype(np.float64).clip(min=1e-300)), axis=0, weights=weights))
        fused /= fused.sum(axis=1, keepdims=True)
    else:
        fused = np.average(stacked, axis=0, weights=weights)
    return Scores(ordered[0].ids, ordered[0].labels, fused.astype(np.float32))


def fit_weights(held_out: Sequence[Scores], usual: Sequence[float]) -> list[float]:
    """The mixture that makes the true classes most likely, by EM. On few clips it stays near the usual weights."""
    ordered = [scores.sorted_by_id() for scores in held_out]
    truth = np.array([s.probabilities[np.arange(len(s.ids)), s.labels] for s in ordered], np.float64).clip(min=1e-12)
    weights = prior = np.array(usual) / sum(usual)
    for _ in range(EM_STEPS):
        credit = weights[:, None] * truth / (weights @ truth)
        weights = (credit.sum(axis=1) + PRIOR_CLIPS * prior) / (truth.shape[1] + PRIOR_CLIPS)
    return weights.round(4).tolist()


def _require_same_clips(first: Scores, other: Scores, names: tuple[str, str]) -> None:
    if (repeated := other.ids[1:][other.ids[1:] == other.ids[:-1]]).size:
        raise HarnessError(f"Cannot fuse: clip {repeated[0]} is scored twice in {names[1]}.")
    extras = zip(names, (np.setdiff1d(first.ids, other.ids), np.setdiff1d(other.ids, first.ids)), strict=True)
    if only := [f"{ids.size} only in {name}, such as {', '.join(ids[:3])}" for name, ids in extras if ids.size]:
        raise HarnessError(f"Cannot fuse scores of different clips: {'; '.join(only)}.")
    if first.probabilities.shape != other.probabilities.shape:
        raise HarnessError(f"Cannot fuse: {' and '.join(names)} have different numbers of classes.")
    if (relabelled := first.ids[first.labels != other.labels]).size:
        raise HarnessError(f"Cannot fuse: {' and '.join(names)} disagree on the label of clip {relabelled[0]}.")
