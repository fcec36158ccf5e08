"""What is particular to the CPU's kernels. tests/models/test_block.py checks them against the equations."""

import gc
import logging
import os
import subprocess
import sys
from unittest import mock

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba.core import caching

from harness import ops
from harness.ops import compilation
from harness.ops.backends import backend_for
from harness.ops.cpu.columns import blend, moments
from harness.ops.cpu.memory import Arena, empty
from harness.ops.cpu.rectified import rectified
from harness.ops.cpu.runtime import kernel
from harness.ops.cpu.simd import WIDE, splat, store

pytestmark = pytest.mark.skipif(backend_for(torch.zeros(1)) != "numba", reason="the kernels need AVX2")


@given(st.integers(1, 20), st.integers(1, 50))
def test_bfloat16_rounds_as_torch_does_at_any_width(rows, columns):
    x = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(columns)).bfloat16()
    assert torch.equal(blend(x, np.float32(3), 0), (3 * x.float()).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_relu_does_not_hide_nan(dtype):
    x = torch.tensor([torch.nan, -1, torch.inf], dtype=dtype).view(1, 1, 1, 3)
    y, _, _ = rectified(x, np.ones((1, 3), np.float32), np.zeros((1, 3), np.float32), None)
    torch.testing.assert_close(y, x.relu(), equal_nan=True)


def with_gradients(function, features, parameters):
    inputs = [tensor.clone().requires_grad_() for tensor in (features, *parameters)]
    out = function(*inputs)
    probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    return [out, *torch.autograd.grad(out, inputs, probe.to(out.dtype))]


def assert_bfloat16_is_near_float32(function, feature_shape, parameter_shapes, threads):
    """Each operator alone, where no ReLU flips and so the tolerance can be tight."""
    torch.manual_seed(0)
    features = torch.randn(feature_shape).bfloat16()
    parameters = [torch.randn(shape) for shape in parameter_shapes]
    with ops.plain_torch():
        expected = with_gradients(function, features.float(), parameters)
    torch.set_num_threads(threads)
    found = with_gradients(function, features, parameters)
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize(
    ("bodies", "frames", "joints", "channels", "hidden", "threads"),
    [(1, 35, 5, 67, 15, 3), (3, 1, 4, 3, 33, 1), (2, 4, 25, 48, 8, 5)],
)
def test_aggregation_in_bfloat16_on_odd_shapes(bodies, frames, joints, channels, hidden, threads):
    def aggregate(values, bias, shared, *relation):
        return ops.aggregate(values, bias, shared, ops.Relation(*relation, alpha=torch.tensor(0.3)))

    factor = (bodies, joints, 3, hidden)
    shapes = [(3, channels), (bodies, 3, 1, joints, joints), factor, factor, (3, hidden, channels), (3, 1, channels)]
    assert_bfloat16_is_near_float32(aggregate, (bodies, frames, joints, 3, channels), shapes, threads)


@pytest.mark.parametrize(
    ("bodies", "frames", "quarter", "stride", "threads"), [(1, 9, 35, 2, 3), (3, 6, 1, 1, 1), (2, 7, 16, 1, 5)]
)
def test_temporal_branches_in_bfloat16_on_odd_shapes(bodies, frames, quarter, stride, threads):
    ones = torch.ones(3 * quarter)
    norm = ops.NormState(ones, 0 * ones, 0 * ones, ones, groups=0, training=False)

    def branches(x, kernels):
        return ops.temporal_branches(x, 0 * ones, norm, kernels, stride)

    assert_bfloat16_is_near_float32(branches, (bodies, frames, 4, 4 * quarter), [(2, quarter, quarter, 5)], threads)


def test_a_large_mean_does_not_swamp_the_variance():
    x = 1000 + 0.01 * torch.randn(2, 3000, 5)
    np.testing.assert_allclose(moments(x)[1], x.double().var(dim=1, correction=0), rtol=1e-3)


def test_tanh_over_its_whole_range():
    """With one joint, one partition and a value of 1, the aggregation is tanh(first)."""
    first = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([1e-20, -1e30])]).view(-1, 1, 1, 1)
    one = torch.ones(1, 1, 1)
    relation = ops.Relation(first, 0 * first, weight=one, bias=0 * one, alpha=torch.tensor(1.0))
    out = ops.aggregate(torch.ones(len(first), 1, 1, 1, 1), torch.zeros(1, 1), torch.zeros(1, 1, 1, 1, 1), relation)
    torch.testing.assert_close(out.flatten(), first.flatten().tanh(), atol=1e-6, rtol=0)


def test_no_two_compiled_functions_share_a_name():
    """Kernels that different processes have cached are linked by name."""
    out = np.zeros(1, np.float32)
    numba.njit(lambda out: store(out, (0,), (splat(7) + splat(2)) * splat(4) / splat(3) - splat(1)))(out)
    assert out[0] == 11
    functions = [found.py_func for found in gc.get_objects() if type(found) is numba.core.registry.CPUDispatcher]
    # An operator is compiled anew for each kind of caller, from the same code and closure.
    distinct = {
        (f"{f.__module__}.{f.__qualname__}", f.__code__, *(cell.cell_contents for cell in f.__closure__ or ()))
        for f in functions
        if f.__module__.startswith("harness.")
    }
    assert len(distinct) == len({name for name, *_ in distinct}) > 20


@pytest.mark.skipif(not WIDE, reason="every other test uses them on this processor")
def test_the_narrower_vectors_of_avx2():
    test = "tests/models/test_block.py::test_each_shape[block8-width44-all-torch.float32-train]"
    narrow = os.environ | {"ATEN_CPU_CAPABILITY": "avx2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run([sys.executable, "-m", "pytest", test], env=narrow, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


@given(st.lists(st.tuples(st.integers(1, 3000), st.booleans()), max_size=30))
def test_blocks_in_use_never_overlap_and_freed_ones_are_reused(requests):
    arena, held = Arena(100_000), []
    for size, free_oldest in requests:
        held = held[free_oldest:]
        held.append(arena.lend(size))
        assert not any(np.shares_memory(held[-1], other) for other in held[:-1])
    held.clear()
    assert arena.lend(100_000) is not None


def test_a_view_keeps_its_block():
    view = empty((2**20,), torch.float32).fill_(1)[5:].view(torch.int32)
    empty((2**20,), torch.float32).fill_(2)
    assert (view.view(torch.float32) == 1).all()


def test_compiling_is_announced_and_timed(monkeypatch, caplog):
    monkeypatch.setattr(compilation, "_announced", False)
    monkeypatch.setattr(logging.getLogger("harness"), "handlers", [])
    before = compilation.seconds_so_far()
    assert numba.njit(parallel=True)(lambda: np.ones(3).sum())() == 3
    assert compilation.seconds_so_far() > before
    assert "Compiling kernels" in caplog.text


def test_kernels_need_no_writable_folder(monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", mock.Mock(side_effect=PermissionError))
    out = torch.zeros(2)
    kernel(fill_with_ones)(out)
    assert out.tolist() == [1, 1]


def fill_with_ones(out):
    for index in numba.prange(len(out)):
        out[index] = 1
