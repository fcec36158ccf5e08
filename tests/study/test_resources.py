import pytest

from harness.errors import HarnessError
from harness.study.resources import Machine, request, suitable
from harness.study.spec import Resources

GIB = 2**30


@pytest.mark.parametrize(
    ("asked", "machine", "trials", "expected"),
    [
        ({}, (2, 0, 24), 11, (1, 0)),
        ({}, (2, 0, 24), 1, (2, 0)),
        ({}, (64, 0, 256), 3, (21, 0)),
        ({}, (16, 0, 8), 11, (4, 0)),  # memory holds only four
        ({}, (32, 4, 128), 11, (8, 1)),
        ({"gpu": 0.25}, (32, 2, 128), 11, (4, 0.25)),
        ({"gpu": 0}, (8, 1, 64), 11, (1, 0)),
        ({"cpu": 3}, (8, 0, 64), 11, (3, 0)),
    ],
)
def test_auto_fills_the_machine(asked, machine, trials, expected):
    cores, gpus, memory = machine
    assert request(Resources(**asked), [Machine(cores, gpus, memory * GIB)], trials, 2 * GIB) == expected


@pytest.mark.parametrize(("asked", "message"), [({"cpu": 3}, "has 2"), ({"gpu": 0.5}, "no GPU")])
def test_an_impossible_request_is_refused(asked, message):
    with pytest.raises(HarnessError, match=message):
        suitable(Resources(**asked), [Machine(2, 0, GIB)])


@pytest.mark.parametrize(
    ("asked", "trials", "share"), [({}, 11, 1 / 3), ({}, 5, 0.5), ({}, 3, 1), ({"gpu": 1}, 11, 1), ({"gpu": 0}, 11, 0)]
)
def test_trials_share_a_gpu_only_while_no_other_is_idle(asked, trials, share):
    machines = [Machine(32, 2, 128 * GIB)]
    assert request(Resources(**asked), machines, trials, 2 * GIB, trials_per_gpu=3).gpu == share
