"""What a GPU would be asked to run, found without one. `benchmarks.launches` has the full check."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytest.importorskip("triton")

# In a new process, since the interpreter cannot compile.
COMPILE = """
from benchmarks.launches import compiled, record
launches = sorted((launch for launch in record("ma_stgcn") if launch.kernel), key=lambda launch: launch.bytes)
largest = {launch.name: launch for launch in launches}
for usage in compiled(list(largest.values()), 86):
    print(*usage)
"""


def test_every_kind_of_kernel_compiles_for_a_gpu_without_spills():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, cwd=ROOT, text=True)
    usages = [line.split() for line in printed.splitlines()]
    assert len(usages) >= 17
    assert [name for name, _, spilled, shared in usages if int(spilled) or int(shared) > 99 * 1024] == []
