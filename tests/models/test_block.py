"""Every fast layer, in the block that holds it, against the literal equations: values and gradients."""

import copy
import gc
import weakref

import pytest
import torch

from harness import ops
from harness.layouts import NTU, SBU, UCLA
from harness.models.backbone import WIDTHS
from harness.models.ctr_gcn import CtrGcn
from harness.ops.byproducts import byproducts_of
from harness.skeleton import Layout
from harness.task import Task
from tests.helpers import recipe
from tests.models import literal

SWITCHES = {
    "ctr_gcn": {"model.name": "ctr_gcn"},
    "ssre": {"model.name": "ctr_gcn", "model.ssre": True},
    "mra": {"model.name": "ctr_gcn", "model.mra": True},
    "mja": {"model.name": "ctr_gcn", "model.mja": True},
    "mcr": {"model.name": "ctr_gcn", "model.mcr": True},
    "all": {},
    "group_norm": {"model.norm": "group"},
    "in_block": {"model.mcr_mode": "in_block"},
    "mean_pooling": {"model.descriptor": "mean"},
}
# Block, width, layout, frames: the first block, plain and strided ones, and sizes that overhang the kernels' tiles.
SHAPES = [(0, 8, SBU, 7), (1, 64, NTU, 37), (4, 12, SBU, 7), (4, 32, NTU, 10), (7, 16, SBU, 1), (8, 44, UCLA, 5)]
# The error allowed, as a share of the norm. In bf16 a few ReLUs flip, which gradients feel most.
TOLERANCES = {
    torch.float64: (1e-9, 1e-9),
    torch.float32: (1e-5, 1e-3),
    torch.bfloat16: (0.03, 0.4),
    torch.float16: (0.004, 0.15),
}


def opened(module):
    """With every gate open and every statistic off its initial value."""
    for name, tensor in module.state_dict().items():
        tensor += 0.3 * (torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor))
    return module


def error(actual, expected):
    return ((actual.cpu().double() - expected).norm() / expected.norm()).item()


def compare(switches, shape, dtype, training, device="cpu"):
    index, width, layout, frames = shape
    torch.manual_seed(index)
    settings, joints = recipe(SWITCHES[switches] | {"model.width": width}).model, len(layout.joints)
    inputs = width * WIDTHS[index - 1] if index else 3
    fast = opened(CtrGcn(settings, Task(layout=layout, classes=["a", "b"], bodies=1)).blocks[index]).train(training)
    slow = copy.deepcopy(fast).double()
    fast = fast.to(device, torch.promote_types(dtype, torch.float32))
    x = torch.randn(3, frames, joints, inputs).to(dtype).requires_grad_()
    delta_s = (0.1 * torch.rand(3, joints, joints, dtype=fast.graph.alpha.dtype)).requires_grad_()
    keep = torch.tensor([1.25, 0, 1.25]) if index and training else None
    x64, delta_s64 = (tensor.detach().double().requires_grad_() for tensor in (x, delta_s))

    expected = literal.block(slow, settings, layout, x64.permute(0, 3, 1, 2), delta_s64, keep)
    expected = [expected[0].permute(0, 2, 3, 1), expected[1]]
    actual = fast(x.to(device), delta_s.to(device), None if keep is None else keep.to(device))
    value_tolerance, gradient_tolerance = TOLERANCES[dtype]
    assert (actual[1] is None) == (expected[1] is None)
    pairs = [pair for pair in zip(actual, expected, strict=True) if pair[1] is not None]
    for ours, theirs in pairs:
        assert error(ours, theirs) < value_tolerance

    probes = [torch.randn(theirs.shape) for _, theirs in pairs]
    for side in (0, 1):
        sum((pair[side].cpu() * probe).sum() for pair, probe in zip(pairs, probes, strict=True)).backward()
    ours = dict(fast.named_parameters()) | {"x": x, "delta_s": delta_s}
    theirs = dict(slow.named_parameters()) | {"x": x64, "delta_s": delta_s64}
    # A bias before a batch norm has no gradient, so errors are measured against a typical one too.
    typical = torch.stack([tensor.grad.norm() for tensor in theirs.values()]).median()
    for name, tensor in theirs.items():
        found = ours[name].grad
        if name == "mja.conv2.bias":  # which the softmax cancels
            found = torch.zeros(1)
        difference = (found.cpu().double() - tensor.grad).norm()
        assert difference < gradient_tolerance * (tensor.grad.norm() + typical), name


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("switches", SWITCHES)
def test_each_switch(switches, dtype):
    compare(switches, SHAPES[2], dtype, training=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("switches", ["all", "group_norm"])
def test_plain_torch(switches, dtype):
    with ops.plain_torch():
        compare(switches, SHAPES[3], dtype, training=True)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("switches", ["all", "group_norm"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"block{shape[0]}-width{shape[1]}")
def test_each_shape(shape, switches, dtype, training):
    compare(switches, shape, dtype, training)


def chain(joints):
    return Layout(name="chain", joints={f"j{at}": f"j{at - 1}" if at else None for at in range(joints)})


# The interpreter is slow, so these have few joints. It multiplies bf16 wrongly, so half precision is fp16.
TRITON_CASES = {
    "first block": ("all", (0, 8, chain(3), 7), torch.float16, True),
    "several tiles of frames": ("all", (1, 12, chain(2), 133), torch.float32, True),
    "stride and GroupNorm": ("group_norm", (4, 12, chain(3), 7), torch.float32, True),
    "several tiles of channels": ("all", (8, 68, chain(2), 3), torch.float16, True),
    "running statistics": ("mean_pooling", (7, 4, chain(5), 2), torch.float32, False),
    "MCR in the block": ("in_block", (2, 4, chain(3), 4), torch.float32, True),
}


@pytest.mark.parametrize("case", TRITON_CASES.values(), ids=TRITON_CASES)
def test_triton_kernels(case, triton_device):
    compare(*case, device=triton_device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[3]], ids=["plain", "strided"])
def test_triton_kernels_at_full_width(shape, dtype, triton_device):
    compare("all", shape, dtype, training=True, device=triton_device)


def test_byproducts_pass_from_block_to_block_and_leak_nothing(triton_device):
    """One block's last norm hands the next its mean over time, and takes back the gradients of its two skips."""
    torch.manual_seed(0)
    network = CtrGcn(recipe({"model.name": "ctr_gcn"}).model, Task(layout=chain(2), classes=["a", "b"], bodies=1))
    blocks = opened(network.blocks[1:3]).to(triton_device)
    x, probe = torch.randn(2, 2, 3, 2, 4, device=triton_device)

    def gradients():
        between, _ = blocks[0](x, None, None)
        out, _ = blocks[1](between, None, None)
        loss = (probe * out).sum() + ops.temporal_std(out).sum()
        found = torch.autograd.grad(loss, list(blocks.parameters()))
        return torch.cat([gradient.flatten() for gradient in found]), byproducts_of(between), weakref.ref(out)

    found, byproducts, out = gradients()
    with ops.plain_torch():
        expected, _, _ = gradients()
    assert error(found, expected.cpu().double()) < 1e-3
    assert byproducts.mean is not None and byproducts.shortcuts == []
    gc.collect()
    assert out() is None
