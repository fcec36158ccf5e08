import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harness.study.holdout import held_out_rows, hold_out


def test_a_tenth_of_every_class_from_subjects_of_very_different_sizes():
    """As in NTU120, where some subjects perform only the first half of the classes and others the second."""
    takes = [96, 6, 6, 12, 12, 18, 24, 30, 48, 60] * 2
    subjects = np.repeat(np.arange(20), np.multiply(takes, 30))
    labels = np.arange(len(subjects)) % 30 + 30 * (subjects >= 10)
    first, second, third = hold_out(labels, subjects, runs=3)
    assert (first == second).all() and (first == third).all()
    assert not set(subjects[first]) & set(subjects[~first])
    np.testing.assert_allclose(np.bincount(labels[first]) / np.bincount(labels), 0.1, atol=0.015)


@given(st.integers(0, 999), st.integers(3, 5), st.integers(5, 12), st.booleans())
def test_small_data_is_cross_validated(seed, runs, subjects, grouped):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(subjects), random.integers(2, 40, subjects))
    held = hold_out(random.integers(0, 4, len(groups)), groups if grouped else None, runs)
    assert (np.sum(held, axis=0) == 1).all()
    for fold in held:
        assert 0 < fold.sum() < len(groups)
        assert not grouped or not set(groups[fold]) & set(groups[~fold])


def test_rows_come_from_the_training_side(store):
    folds = held_out_rows(store, "xsub", runs=3)
    assert sorted(row for fold in folds for row in fold) == store.rows("xsub", "train").tolist()
    assert sum(len(set(store.column("subject")[list(fold)])) for fold in folds) == 4
