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


def test_few_seeds_against_many_need_students_test_too():
    counts = ([80, 81], [70, 78, 72, 79, 74, 77])
    ours, theirs = (hits(*(np.arange(100) < right for right in side)) for side in counts)
    assert stats.ttest_ind(*counts, equal_var=False).pvalue < 0.05
    assert difference(ours, theirs).p_seeds == pytest.approx(stats.ttest_ind(*counts).pvalue)


@pytest.mark.parametrize("their_seeds", [1, 3])
def test_one_seed_is_inconclusive_however_large_the_difference(their_seeds):
    theirs = hits(*(np.arange(1000) < 500 + seed for seed in range(their_seeds)))
    assert verdicts([difference(hits(np.arange(1000) < 990), theirs)]) == ["inconclusive"]


def simulated_row(random, ease, seeds, skill=0):
    """A recipe's runs. Each seed has luck of its own, which a test on the clips alone would take for an effect."""
    luck = random.normal(0, 0.4, (seeds, 1))
    return hits(*(ease + skill + luck + random.normal(size=(seeds, len(ease))) > 0))


def false_verdict_rate(tables, rows, seeds, reference_seeds, clips=500, related=False):
    """The share of simulated tables of equal recipes in which some row is called better or worse."""
    random = np.random.default_rng(0)
    false = 0
    for _ in range(tables):
        ease = random.normal(1, 2, clips)
        reference = simulated_row(random, ease, reference_seeds)
        found = [difference(simulated_row(random, ease, seeds), reference, related) for _ in range(rows)]
        false += set(verdicts(found)) != {"inconclusive"}
    return false / tables


@pytest.mark.parametrize(
    ("rows", "seeds", "reference_seeds", "related"),
    [(1, 3, 3, False), (5, 3, 3, False), (5, 2, 10, False), (5, 3, 3, True)],
)
def test_at_most_one_table_of_equal_recipes_in_twenty_has_a_verdict(rows, seeds, reference_seeds, related):
    assert false_verdict_rate(500, rows, seeds, reference_seeds, related=related) <= 0.05


def test_a_real_effect_is_found():
    random = np.random.default_rng(0)
    ease = random.normal(0, 2, 500)
    reference = simulated_row(random, ease, 5)
    found = [difference(simulated_row(random, ease, 5, skill), reference) for skill in (1.5, -1.5)]
    assert verdicts(found) == ["better", "worse"]


def test_verdicts_need_clips_and_seeds_and_allow_for_their_number():
    found = [Difference(2, 0.001, 0.01), None, Difference(-2, 0.001, None), Difference(1, 0.002, 0.3)]
    assert verdicts(found) == ["better", None, "inconclusive", "inconclusive"]
    assert verdicts([Difference(-1, 0.001, 0.03)]) == ["worse"]
    assert verdicts([Difference(-1, 0.001, 0.03)] * 2) == ["inconclusive"] * 2
    assert verdicts([Difference(1, 0.2, 0.001)]) == ["inconclusive"]


def test_a_tie_is_exactly_no_difference():
    ours = {"xsub": dict(enumerate(np.array([[1, 1, 0], [1, 0, 0], [1, 0, 0]], bool)))}
    theirs = {"xsub": dict(enumerate(np.array([[1, 1, 1], [0, 0, 1], [0, 0, 0]], bool)))}
    assert difference(ours, theirs).points == 0
