import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from harness.errors import Damaged
from harness.pickles import read_pickle

NUMBERS = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=12)
)


@given(NUMBERS, st.integers(2, 5), st.booleans(), st.booleans())
def test_arrays_come_back(tmp_path_factory, array, protocol, transposed, lazily):
    array, path = array.T if transposed else array, tmp_path_factory.getbasetemp() / "arrays.pkl"
    path.write_bytes(pickle.dumps({np.int64(3): array, "name": "é"}, protocol))
    content = read_pickle(path, lazily)
    np.testing.assert_array_equal(np.asarray(content[3]), array)
    assert content["name"] == "é"


@given(st.data())
def test_a_pickle_that_is_cut_is_named(tmp_path_factory, data):
    whole, path = pickle.dumps({"a": np.arange(200.0), "b": [1, 2]}), tmp_path_factory.getbasetemp() / "cut.pkl"
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(Damaged, match=r"cut\.pkl"):
        read_pickle(path, lazily=data.draw(st.booleans()))


def test_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([{}], object)))
    with pytest.raises(Damaged, match="only numbers and text"):
        read_pickle(tmp_path / "a.pkl")
