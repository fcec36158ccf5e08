"""How far an accuracy can be trusted, and whether a difference is more than noise. Figures are in per cent."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

LEVEL = 0.05
Z = float(special.ndtri(1 - LEVEL / 2))

Hits = Mapping[str, Mapping[int, NDArray[np.bool_]]]  # by split and seed: which clips were right, in one order


class Accuracy(NamedTuple):
    mean: float
    spread: float | None  # the standard deviation over runs
    low: float
    high: float


class Difference(NamedTuple):
    points: float
    p_clips: float  # whether other test clips could undo it
    p_seeds: float | None  # whether other seeds could


def accuracy(runs: Sequence[float], clips: float) -> Accuracy:
    """With Wilson's interval. More seeds are not more clips."""
    share, pull = fmean(runs) / 100, Z**2 / clips
    half = math.sqrt(max(0, pull * share * (1 - share)) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return Accuracy(100 * share, stdev(runs) if len(runs) > 1 else None, 100 * max(0, low), 100 * min(1, high))


def difference(ours: Hits, theirs: Hits, reruns: Sequence[float] = (), related: bool = False) -> Difference | None:
    """On the splits that both have.

    `reruns`, the top-1 of another recipe with several seeds, stand in where these have one seed each. The two are
    `related` if a seed's results share a training, as EMA decays do, so that most of its luck cancels.
    """
    if not (splits := [split for split in ours if split in theirs]):
        return None
    gains = [np.mean(list(ours[s].values()), axis=0) - np.mean(list(theirs[s].values()), axis=0) for s in splits]
    points = round(100 * fmean(gain.mean() for gain in gains), 9)  # so that a tie is 0, in any order of summing
    a, b = (_by_seed(hits, splits) for hits in (ours, theirs))
    p_seeds = None
    if not a and not b and len(gains) > 1:  # each seed has held-out clips of its own, so the runs come in pairs
        p_seeds = _t_test(points, variance(100 * float(gain.mean()) for gain in gains) / len(gains), len(gains) - 1)
    elif related:
        if len(steps := [a[seed] - b[seed] for seed in a if seed in b]) > 1:
            p_seeds = _t_test(points, variance(steps) / len(steps), len(steps) - 1)
    elif len(a) > 1 and len(b) > 1:  # Welch's test
        errors = [variance(side.values()) / len(side) for side in (a, b)]
        spent = sum(error**2 / (len(side) - 1) for error, side in zip(errors, (a, b), strict=True))
        p_seeds = _t_test(points, sum(errors), sum(errors) ** 2 / spent if spent else 1)
    elif len(known := list(max(a, b, key=len).values())) > 1 or len(known := list(reruns)) > 1:
        p_seeds = _t_test(points, variance(known) * (1 / max(1, len(a)) + 1 / max(1, len(b))), len(known) - 1)
    return Difference(points, _paired(np.concatenate(gains)), p_seeds)


def _by_seed(hits: Hits, splits: Sequence[str]) -> dict[int, float]:
    seeds = [seed for seed in hits[splits[0]] if all(seed in hits[split] for split in splits)]
    return {seed: 100 * fmean(hits[split][seed].mean() for split in splits) for seed in seeds}


def _paired(gains: NDArray[np.float64]) -> float:
    """McNemar's exact test. Where seeds make some gains fractions, its normal form, corrected for continuity."""
    sizes = np.abs(gains[np.abs(gains) > 1e-9])
    if not len(sizes):
        return 1.0
    if np.allclose(sizes, sizes[0]):
        won = int((gains > 1e-9).sum())
        return min(1.0, 2 * float(special.bdtr(min(won, len(sizes) - won), len(sizes), 0.5)))
    return 2 * float(special.ndtr(-max(0, abs(gains.sum()) - sizes.min()) / math.sqrt(np.square(sizes).sum())))


def _t_test(points: float, squared_error: float, freedom: float) -> float | None:
    """None where the seeds agree exactly, as on few clips they can, which says nothing of their spread."""
    return 2 * float(special.stdtr(freedom, -abs(points) / math.sqrt(squared_error))) if squared_error > 1e-12 else None


def verdicts(differences: Sequence[Difference | None]) -> list[str | None]:
    """In plain words, with Holm's correction for testing them together."""
    ranked = sorted((found.p_clips, at) for at, found in enumerate(differences) if found)
    words: list[str | None] = [None] * len(differences)
    corrected = 0.0
    for rank, (p, at) in enumerate(ranked):
        found, corrected = differences[at], max(corrected, p * (len(ranked) - rank))
        assert found is not None
        if corrected >= LEVEL:
            words[at] = "within noise"
        elif found.p_seeds is not None and found.p_seeds >= LEVEL:
            words[at] = "within seed noise"
        else:
            words[at] = ("better" if found.points > 0 else "worse") + ", seeds untested" * (found.p_seeds is None)
    return words
