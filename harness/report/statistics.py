"""How far an accuracy can be trusted, and whether a difference is more than noise. Figures are in per cent."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

LEVEL = 0.05
FEWEST_SEEDS = 2  # on each side of a comparison
INCONCLUSIVE = "inconclusive"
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
    p_seeds: float | None  # whether other seeds could; None if there are too few to tell


def accuracy(runs: Sequence[float], clips: float) -> Accuracy:
    """The runs' mean and spread, with Wilson's interval. More seeds are not more clips, so they do not narrow it."""
    share = fmean(runs) / 100
    pull = Z**2 / clips
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(max(0, pull * share * (1 - share)) + pull**2 / 4) / (1 + pull)
    spread = stdev(runs) if len(runs) > 1 else None
    return Accuracy(100 * share, spread, 100 * max(0, centre - half), 100 * min(1, centre + half))


def difference(ours: Hits, theirs: Hits, related: bool = False) -> Difference | None:
    """Compare two recipes on the splits that both have. None if there is none.

    They are `related` if a seed's two results share a training, as EMA decays do, so that most of its luck cancels.
    """
    splits = [split for split in ours if split in theirs]
    if not splits:
        return None
    gains = [_share_right(ours[split]) - _share_right(theirs[split]) for split in splits]
    points = round(100 * fmean(gain.mean() for gain in gains), 9)  # so that a tie is 0, in any order of summing
    our_top1 = _top1_by_seed(ours, splits)
    their_top1 = _top1_by_seed(theirs, splits)
    seeds_have_own_clips = not our_top1 and not their_top1  # as with evaluate_on=validation
    if related or seeds_have_own_clips:
        p_seeds = _paired_t_test(_gain_by_seed(ours, theirs, splits))
    else:
        p_seeds = _two_sample_t_test(our_top1, their_top1)
    return Difference(points, _mcnemar_test(np.concatenate(gains)), p_seeds)


def verdicts(differences: Sequence[Difference | None]) -> list[str | None]:
    """Call each difference better, worse or inconclusive.

    A verdict needs both the clips and the seeds, so the larger p-value counts. Holm's correction then keeps the
    chance of any false verdict among these differences below LEVEL.
    """
    words = [INCONCLUSIVE if found else None for found in differences]
    testable = [
        (max(found.p_clips, found.p_seeds), row, found.points)
        for row, found in enumerate(differences)
        if found and found.p_seeds is not None
    ]
    for rank, (p, row, points) in enumerate(sorted(testable)):
        if p * (len(testable) - rank) >= LEVEL:
            break
        words[row] = "better" if points > 0 else "worse"
    return words


def _share_right(by_seed: Mapping[int, NDArray[np.bool_]]) -> NDArray[np.float64]:
    """For each clip, the share of the seeds that got it right."""
    return np.mean(list(by_seed.values()), axis=0)


def _top1_by_seed(hits: Hits, splits: Sequence[str]) -> list[float]:
    """The mean top-1 of each seed that has all of the splits."""
    seeds = [seed for seed in hits[splits[0]] if all(seed in hits[split] for split in splits)]
    return [100 * fmean(hits[split][seed].mean() for split in splits) for seed in seeds]


def _gain_by_seed(ours: Hits, theirs: Hits, splits: Sequence[str]) -> list[float]:
    """Our top-1 minus theirs for each seed, over the splits on which both have that seed."""
    gains: dict[int, list[float]] = {}
    for split in splits:
        for seed in ours[split].keys() & theirs[split].keys():
            gain = ours[split][seed].mean() - theirs[split][seed].mean()
            gains.setdefault(seed, []).append(100 * float(gain))
    return [fmean(by_split) for by_split in gains.values()]


def _mcnemar_test(gains: NDArray[np.float64]) -> float:
    """McNemar's exact test. Where seeds make some gains fractions, its normal form, corrected for continuity."""
    sizes = np.abs(gains[np.abs(gains) > 1e-9])
    if not len(sizes):
        return 1.0
    if np.allclose(sizes, sizes[0]):
        won = int((gains > 1e-9).sum())
        lost = len(sizes) - won
        return min(1.0, 2 * float(special.bdtr(min(won, lost), len(sizes), 0.5)))
    z = max(0, abs(gains.sum()) - sizes.min()) / math.sqrt(np.square(sizes).sum())
    return 2 * float(special.ndtr(-z))


def _paired_t_test(gains: Sequence[float]) -> float | None:
    if len(gains) < FEWEST_SEEDS or _agree_exactly(gains):
        return None
    return _two_sided_p(fmean(gains), variance(gains) / len(gains), len(gains) - 1)


def _two_sample_t_test(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """The larger p-value of Welch's test and Student's.

    Welch's allows for unequal spreads, but is too bold with few seeds against many. Student's is exact there.
    """
    if min(len(ours), len(theirs)) < FEWEST_SEEDS or (_agree_exactly(ours) and _agree_exactly(theirs)):
        return None
    gain = fmean(ours) - fmean(theirs)
    n, m = len(ours), len(theirs)

    our_error = variance(ours) / n
    their_error = variance(theirs) / m
    freedom = (our_error + their_error) ** 2 / (our_error**2 / (n - 1) + their_error**2 / (m - 1))
    welch = _two_sided_p(gain, our_error + their_error, freedom)

    pooled = ((n - 1) * variance(ours) + (m - 1) * variance(theirs)) / (n + m - 2)
    student = _two_sided_p(gain, pooled * (1 / n + 1 / m), n + m - 2)
    return max(welch, student)


def _agree_exactly(values: Sequence[float]) -> bool:
    """Whether the seeds have one result. On few clips they can, which says nothing of their spread."""
    return max(values) - min(values) < 1e-6


def _two_sided_p(mean: float, squared_error: float, freedom: float) -> float:
    return 2 * float(special.stdtr(freedom, -abs(mean) / math.sqrt(squared_error)))
