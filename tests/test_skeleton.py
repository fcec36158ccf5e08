import numpy as np
import pytest

from harness.layouts import NTU, SBU, UCLA
from harness.skeleton import Layout


def test_trees_are_the_fields():
    ntu = [2, 21, 21, 3, 21, 5, 6, 7, 21, 9, 10, 11, 1, 13, 14, 15, 1, 17, 18, 19, 21, 23, 8, 25, 12]
    assert [parent + 1 for parent in NTU.parents()] == ntu
    ucla = [2, 3, 3, 3, 3, 5, 6, 7, 3, 9, 10, 11, 1, 13, 14, 15, 1, 17, 18, 19]
    assert [parent + 1 for parent in UCLA.parents()] == ucla


def test_partitions_have_normalised_columns():
    itself, inward, outward = NTU.partitions()
    np.testing.assert_array_equal(itself, np.eye(25))
    assert inward[1, 0] == 1  # the base of the spine sends to its parent
    assert outward[:, 20].nonzero()[0].tolist() == [1, 2, 4, 8]
    assert outward[1, 20] == 0.25


def test_hops_count_bones():
    assert SBU.hops()[SBU.index("left_hand"), SBU.index("right_foot")] == 7


@pytest.mark.parametrize("layout", [NTU, SBU, UCLA])
def test_parts_are_head_limbs_and_trunk(layout):
    part = dict(zip(layout.joints, layout.parts(), strict=True))
    assert len(set(part.values())) == 6
    assert part["left_shoulder"] == part["left_hand"] != part["right_hand"]


@pytest.mark.parametrize("joints", [{"a": None, "b": "c", "c": "b"}, {"a": None, "b": None}, {"a": None, "b": "z"}])
def test_only_a_tree_is_a_layout(joints):
    with pytest.raises(ValueError, match=r"tree|not one of"):
        Layout(name="bad", centre="a", joints=joints)
