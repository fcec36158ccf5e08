import numpy as np
import pytest

from harness.errors import HarnessError
from harness.scores import Scores
from harness.study.hard_classes import by_name, by_rule
from harness.study.spec import HardClasses

CLASSES = [f"class {index}" for index in range(12)]


def run(*predictions):
    """The predicted classes of class 0's clips, of class 1's, and so on."""
    labels = np.repeat(np.arange(len(predictions)), list(map(len, predictions)))
    return Scores(np.arange(len(labels)).astype(str), labels, np.eye(12)[np.concatenate(predictions)])


def test_both_conditions_must_hold():
    at_70 = [0] * 70 + [1] * 30
    scattered = [1] * 60 + list(range(2, 12)) * 4
    hard = [2] * 60 + [0] * 5 + list(range(3, 12)) * 3 + list(range(3, 11))
    [found] = by_rule([run(at_70, scattered, hard)], CLASSES, HardClasses())
    assert (found.name, found.accuracy, found.confused_with, found.confusion) == ("class 2", 60, "class 0", 5)


def test_accuracy_is_the_mean_of_the_runs():
    runs = [run([0] * right + [1] * (10 - right)) for right in (5, 9, 9)]
    assert by_rule(runs, CLASSES, HardClasses()) == []
    assert len(by_rule(runs[:1], CLASSES, HardClasses())) == 1


def test_listed_names_must_exist():
    assert [entry.index for entry in by_name(["class 7", "class 2"], CLASSES, "toy")] == [2, 7]
    with pytest.raises(HarnessError, match="Did you mean 'class 7'"):
        by_name(["Class_7"], CLASSES, "toy")
