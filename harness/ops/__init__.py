"""The heavy operators of the networks, on channels-last features (B, T, V, C).

Each operator is written once in plain torch, which says what it computes. Hand-written forward and backward
passes stand in for that where they can: Numba kernels in `cpu/`, and Triton kernels in `cuda/`.
"""

from harness.ops.aggregation import Relation, aggregate
from harness.ops.attention import gated_attention
from harness.ops.backends import gpu_kernels, plain_torch
from harness.ops.joints import scale_joints, temporal_mean, temporal_std
from harness.ops.linear import linear
from harness.ops.norm import NormState, normalise, shortcut
from harness.ops.temporal import temporal_branches

__all__ = [
    "NormState",
    "Relation",
    "aggregate",
    "gated_attention",
    "gpu_kernels",
    "linear",
    "normalise",
    "plain_torch",
    "scale_joints",
    "shortcut",
    "temporal_branches",
    "temporal_mean",
    "temporal_std",
]
