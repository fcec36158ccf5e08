import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.fusion import fit_weights, fuse
from harness.scores import Scores


def scores(seed, rows=range(9)):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(4), 10).astype(np.float32)
    rows = np.array(rows)
    return Scores(np.array([f"clip{row}" for row in rows]), rows % 4, probabilities[rows])


@given(st.permutations(range(9)), st.permutations(range(9)))
def test_fusion_is_a_weighted_sum_whatever_the_row_order(first, second):
    fused = fuse([scores(0, first), scores(1, second)], [0.3, 0.2])
    expected = 0.6 * scores(0).probabilities + 0.4 * scores(1).probabilities
    np.testing.assert_allclose(fused.probabilities, expected, rtol=1e-6)
    np.testing.assert_array_equal(fused.labels, scores(0).labels)


@pytest.mark.parametrize(("rows", "named"), [(range(8), "clip8"), (range(10), "clip9"), ([*range(9), 3], "clip3")])
def test_different_clips_are_refused_by_name(rows, named):
    with pytest.raises(HarnessError, match=named):
        fuse([scores(0), scores(1, rows)], [1, 1])


def test_different_labels_are_refused():
    other = scores(1)
    other.labels[5] = 3
    with pytest.raises(HarnessError, match="label of clip clip5"):
        fuse([scores(0), other], [1, 1])


def test_scores_survive_their_file(tmp_path):
    scores(0).save(tmp_path / "scores.parquet")
    np.testing.assert_equal(vars(Scores.load(tmp_path / "scores.parquet")), vars(scores(0)))


def test_fitted_weights_favour_the_stream_that_is_right_as_far_as_the_clips_allow():
    def fitted(clips):
        ids, labels = np.arange(clips).astype(str), np.zeros(clips, int)
        return fit_weights([Scores(ids, labels, np.tile([p, 1 - p], (clips, 1))) for p in (0.9, 0.3)], [1, 1])[0]

    assert 0.5 < fitted(2) < 0.6
    assert fitted(2000) > 0.99
