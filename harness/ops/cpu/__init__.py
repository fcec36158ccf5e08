"""Numba kernels for x86 CPUs with AVX2 or AVX-512: the forward and backward passes of `harness.ops`.

Each body is a task with sums of its own, which are then added in order, so a kernel's result is repeatable.
"""
