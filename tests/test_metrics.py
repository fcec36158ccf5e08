import numpy as np

from harness.metrics import confusion, mean_class, top_k

LABELS = np.array([0, 0, 0, 1])
SCORES = np.array([[0.6, 0.3, 0.1], [0.5, 0.1, 0.4], [0.1, 0.7, 0.2], [0.2, 0.7, 0.1]])


def test_top_k():
    assert [top_k(LABELS, SCORES, k) for k in (1, 2, 5)] == [75, 75, 100]


def test_mean_class_passes_over_classes_without_clips():
    counts = confusion(LABELS, SCORES)
    assert counts.tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert round(mean_class(counts), 2) == 83.33
    assert mean_class(counts, [1, 2]) == 100
    assert mean_class(counts, []) is None
