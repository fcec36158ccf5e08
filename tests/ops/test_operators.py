"""What the built-in blocks do not ask of the operators: groups of channels, many joints, and extreme values."""

import pytest
import torch

from harness import ops
from harness.models.layers import Norm


@pytest.fixture(params=["plain", "numba", "triton"])
def device(request):
    """The device on which operators run with each backend."""
    if request.param == "triton":
        yield request.getfixturevalue("triton_device")
    elif request.param == "plain":
        with ops.plain_torch():
            yield "cpu"
    else:
        yield "cpu"


def assert_same(function, literal, inputs, device):
    """In values and gradients, against the literal form in float64."""
    ours = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
    theirs = [tensor.double().requires_grad_() for tensor in inputs]
    found, expected = function(*ours), literal(*theirs)
    probe = torch.randn(expected.shape)
    found_gradients = torch.autograd.grad((found.cpu() * probe).sum(), ours)
    expected_gradients = torch.autograd.grad((expected * probe).sum(), theirs)
    for actual, wanted in zip([found, *found_gradients], [expected, *expected_gradients], strict=True):
        assert (actual.cpu() - wanted).norm() < 1e-4 * wanted.norm()


def literal_aggregate(values, bias, shared, *relation):
    channels = values.shape[-1]
    topology = shared.repeat_interleave(channels // shared.shape[2], dim=2).expand(len(values), -1, -1, -1, -1)
    if relation:
        first, second, weight, relation_bias, alpha = relation
        differences = torch.tanh(first[:, :, None] - second[:, None])
        expanded = torch.einsum("buvkh,khc->bkcuv", differences, weight) + relation_bias[:, 0, :, None, None]
        topology = topology + alpha * expanded
    return torch.einsum("bkcuv,btvkc->btuc", topology, values + bias)


@pytest.mark.parametrize(
    ("bodies", "frames", "joints", "partitions", "groups", "channels", "hidden"),
    [(1, 2, 35, 1, 1, 3, 2), (2, 17, 3, 2, 3, 6, 1), (1, 1, 2, 1, 2, 70, 35)],
    ids=["many joints", "groups", "many channels"],
)
def test_aggregation_of_any_shape(bodies, frames, joints, partitions, groups, channels, hidden, device):
    torch.manual_seed(0)
    shapes = [
        (bodies, frames, joints, partitions, channels),
        (partitions, channels),
        (bodies, partitions, groups, joints, joints),
        (bodies, joints, partitions, hidden),
        (bodies, joints, partitions, hidden),
        (partitions, hidden, channels),
        (partitions, 1, channels),
        (),
    ]

    def aggregate(values, bias, shared, *relation):
        return ops.aggregate(values, bias, shared, ops.Relation(*relation))

    assert_same(aggregate, literal_aggregate, [torch.randn(shape) for shape in shapes], device)


def test_aggregation_with_only_static_matrices(device):
    inputs = [torch.randn(2, 3, 4, 1, 4), torch.randn(1, 4), torch.randn(1, 1, 2, 4, 4)]
    assert_same(ops.aggregate, literal_aggregate, inputs, device)


def test_a_narrow_projection_of_many_rows(device):
    inputs = [torch.randn(1, 44, 25, 3), torch.randn(5, 3), torch.randn(5)]
    assert_same(ops.linear, torch.nn.functional.linear, inputs, device)


def test_the_deviation_over_time_on_its_own(device):
    def literal(x):
        return (x.var(dim=1, correction=0) + 1e-5).sqrt()

    assert_same(ops.temporal_std, literal, [torch.randn(2, 5, 3, 6)], device)


def test_running_statistics_survive_a_large_mean(device):
    x = 100 + 0.1 * torch.randn(2, 300, 3, 6)
    ours, theirs = Norm("batch", 6).to(device), torch.nn.BatchNorm2d(6).double()
    ours(x.to(device))
    theirs(x.double().permute(0, 3, 1, 2))
    torch.testing.assert_close(ours.running_mean.cpu().double(), theirs.running_mean, rtol=1e-5, atol=0)
    torch.testing.assert_close(ours.running_var.cpu().double() - 0.9, theirs.running_var - 0.9, rtol=1e-3, atol=0)


def test_a_norm_and_its_relu_do_not_hide_nan(device):
    x = torch.tensor([torch.nan, -1, 1], device=device).view(1, 1, 1, 3)
    found = Norm("batch", 3).to(device).eval()(x, relu=True)
    torch.testing.assert_close(found, x.relu(), equal_nan=True, atol=1e-4, rtol=0)


def test_a_change_in_place_discards_the_byproducts(device):
    with torch.no_grad():
        y = Norm("batch", 3).to(device)(torch.randn(1, 4, 2, 3, device=device), relu=True)
        y += 1
        torch.testing.assert_close(ops.temporal_mean(y), y.mean(dim=1))
