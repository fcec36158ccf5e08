"""Triton kernels for NVIDIA GPUs: the forward and backward passes of `harness.ops`.

No kernel uses atomics. Each program writes partial sums of its own, which are then added in order, so results are
repeatable. Arithmetic is float32, and matrix products take the features' precision on the tensor cores.
"""
