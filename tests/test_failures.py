import itertools

from harness.failures import Failure, Setbacks, death


def tries(nodes, failure):
    setbacks = Setbacks()
    return 1 + len(list(itertools.takewhile(lambda node: setbacks.pause(failure, node) is not None, nodes))), setbacks


def test_lost_nodes_are_retried_generously():
    count, setbacks = tries(map(str, itertools.count()), death())
    assert count == 50
    assert "lost its node 50 times" in setbacks.verdict(death())


def test_a_process_that_keeps_dying_on_one_node_is_given_up_with_advice():
    count, setbacks = tries(itertools.repeat("same"), death())
    assert count == 5
    assert "train.batch_size" in setbacks.verdict(death())


def test_a_deterministic_error_is_not_retried():
    assert [tries("abc", Failure(kind, ""))[0] for kind in ("recipe", "other")] == [1, 1]
