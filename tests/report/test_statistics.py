import numpy as np
import pytest
from scipy import stats

from harness.report.statistics import Difference, accuracy, difference, verdicts


def hits(*seeds, split="a"):
    return {split: dict(enumerate(np.array(right, bool) for right in seeds))}


@pytest.mark.parametrize(("right", "clips"), [(0, 10), (50, 55), (55, 55), (15_000, 16_487)])
def test_the_interval_is_wilsons(right, clips):
    expected = stats.binomtest(right, clips).proportion_ci(method="wilson")
    assert accuracy([100 * right / clips], clips)[2:] == pytest.approx([100 * expected.low, 100 * expected.high])


def test_single_runs_get_mcnemars_exact_test():
    found = difference(hits([1] * 9 + [0] * 2 + [1] * 89), hits([0] * 9 + [1] * 91))
    assert found == pytest.approx((7, stats.binomtest(2, 11).pvalue, None))


def test_seeds_get_welchs_test_or_a_paired_one_if_they_share_trainings():
    counts = ([80, 85, 83], [70, 78, 72])
    ours, theirs = (hits(*(np.arange(100) < right for right in side)) for side in counts)
    assert difference(ours, theirs).p_seeds == pytest.approx(stats.ttest_ind(*counts, equal_var=False).pvalue)
    assert difference(ours, theirs, related=True).p_seeds == pytest.approx(stats.ttest_rel(*counts).pvalue)


def test_only_shared_folds_are_compared():
    assert difference(hits([1, 0]) | hits([0, 0], split="b"), hits([0, 0])).points == 50
    assert difference(hits([1]), hits([1], split="b")) is None


def test_equal_recipes_are_rarely_called_different():
    """Each seed has its own luck, which a test on the clips alone would take for an effect."""
    random, ease = np.random.default_rng(0), np.random.default_rng(1).normal(1, 2, 2000)

    def runs():
        return hits(*(ease + random.normal(0, 0.3) + random.normal(size=2000) > 0 for _ in range(3)))

    found = [difference(runs(), runs()) for _ in range(300)]
    assert np.mean([one.p_clips < 0.05 for one in found]) > 0.3
    assert np.mean([not verdicts([one])[0].startswith("within") for one in found]) < 0.06


def test_verdicts_allow_for_their_number():
    found = [Difference(2, 0.001, 0.01), None, Difference(-2, 0.01, None), Difference(1, 0.002, 0.3)]
    assert verdicts(found) == ["better", None, "worse, seeds untested", "within seed noise"]
    assert verdicts([Difference(1, 0.03, None)] * 2) == ["within noise"] * 2


def test_a_tie_is_exactly_no_difference():
    ours = {"xsub": dict(enumerate(np.array([[1, 1, 0], [1, 0, 0], [1, 0, 0]], bool)))}
    theirs = {"xsub": dict(enumerate(np.array([[1, 1, 1], [0, 0, 1], [0, 0, 0]], bool)))}
    assert difference(ours, theirs).points == 0
