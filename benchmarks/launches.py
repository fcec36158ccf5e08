"""What a GPU would be asked to do in one forward and backward pass, found on meta tensors without one.

`python -m benchmarks.launches count` gives the kernels and the bytes that they move.
`python -m benchmarks.launches compile` compiles each Triton kernel for several GPUs, and gives its spills.
"""

import contextlib
import importlib
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple
from unittest import mock

import torch
import triton
import typer
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from harness.config import Recipe
from harness.layouts import NTU
from harness.models import build
from harness.ops.backends import switched
from harness.ops.cuda.runtime import OPTIONS
from harness.task import Task

CLIPS, BODIES, FRAMES = 16, 19, 150  # NTU's mix of one and two people
ARCHITECTURES = [80, 86, 89, 90]
KERNEL_MODULES = ("aggregation", "attention", "joints", "linear", "norm", "statistics", "temporal", "topology")
NO_KERNEL = re.compile(r"empty|_unsafe_view")

app = typer.Typer()


class Launch(NamedTuple):
    name: str
    arguments: list[Any]  # with the results
    kernel: Any = None  # None for one of torch's own
    constants: dict[str, Any] = {}

    @property
    def bytes(self) -> int:
        """Of its tensors, each read or written once. An axis that is only broadcast counts once."""
        tensors = (value for value in self.arguments if isinstance(value, Tensor))
        return sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)


class Recorder(TorchDispatchMode):
    """Notes torch's operators that are not views, those inside ours included, and our Triton kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.namespace == "harness":
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.Meta), *args, **kwargs)
        result = operator(*args, **kwargs)
        if not operator.is_view and not NO_KERNEL.search(operator.name()):
            self.launches.append(Launch(operator.name(), tree_leaves([args, result])))
        return result

    def launch(self, kernel: Any, grid: Any, *arguments: Any, **constants: Any) -> None:
        name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
        self.launches.append(Launch(name, list(arguments), kernel, constants))


def record(name: str, dtype: torch.dtype = torch.bfloat16, plain: bool = False, **settings: Any) -> list[Launch]:
    """The launches of a network's forward and backward pass."""
    recipe = Recipe.model_validate({"data": {"dataset": "any", "split": "any"}, "model": {"name": name, **settings}})
    network = build(recipe, Task(layout=NTU, classes=[str(label) for label in range(60)], bodies=2)).to("meta")
    clips = torch.empty(CLIPS, 2, 3, FRAMES, len(NTU.joints), device="meta")
    present = torch.empty(BODIES, dtype=torch.int64, device="meta")
    labels = torch.empty(CLIPS, dtype=torch.int64, device="meta")
    recorder = Recorder()
    with contextlib.ExitStack() as stack:
        # The meta device has no autocast.
        stack.enter_context(mock.patch("harness.models.backbone.feature_dtype", return_value=dtype))
        stack.enter_context(mock.patch("torch.autocast"))
        for module in KERNEL_MODULES:
            stack.enter_context(
                mock.patch.object(importlib.import_module(f"harness.ops.cuda.{module}"), "launch", recorder.launch)
            )
        with switched(triton_everywhere=True, plain=plain), recorder:
            torch.nn.functional.cross_entropy(network(clips, present), labels).backward()
    return recorder.launches


@app.command()
def count(details: Annotated[bool, typer.Option("--details", help="Also list each kind of kernel.")] = False) -> None:
    print("| Network, bf16 | Kernels | GB moved |\n|---|--:|--:|")
    for name in ("ctr_gcn", "ma_stgcn"):
        for plain in (True, False):
            launches = record(name, plain=plain)
            gigabytes = sum(launch.bytes for launch in launches) / 1e9
            print(f"| `{name}`, {'plain torch' if plain else 'our kernels'} | {len(launches):,} | {gigabytes:.2f} |")
    if details:
        for name, times in Counter(launch.name for launch in launches).most_common():
            gigabytes = sum(launch.bytes for launch in launches if launch.name == name) / 1e9
            print(f"| {name} | {times} | {gigabytes:.2f} |")


class Usage(NamedTuple):
    name: str
    registers: int
    spilled_bytes: int
    shared_bytes: int


def compiled(launches: list[Launch], architecture: int) -> Iterator[Usage]:
    """Compile each distinct Triton kernel among the launches, as it would be on a GPU of that architecture."""
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", architecture, 32)
    driver.get_current_device.return_value = architecture  # Triton keeps compiled kernels by device
    seen = set()
    with mock.patch.object(triton.runtime.driver, "_active", driver):
        for launch in launches:
            if launch.kernel is None:
                continue
            binary = launch.kernel.warmup(*launch.arguments, grid=(1,), **OPTIONS, **launch.constants)
            if binary.hash not in seen:
                seen.add(binary.hash)
                yield _usage(launch.name, binary)


def _usage(name: str, binary: Any) -> Usage:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", report).groups()
    return Usage(name, int(registers), int(stack), binary.metadata.shared)


@app.command(name="compile")
def compile_kernels(
    architectures: Annotated[list[int] | None, typer.Argument(help=f"Default: {ARCHITECTURES}.")] = None,
    precision: str = "bfloat16",
    norm: str = "batch",
) -> None:
    launches = record("ma_stgcn", getattr(torch, precision), norm=norm)
    print("| Kernel | GPU | Variants | Most registers | Bytes spilled | Shared KiB |\n|---|--:|--:|--:|--:|--:|")
    for architecture in architectures or ARCHITECTURES:
        usages = list(compiled(launches, architecture))
        for name in dict.fromkeys(usage.name for usage in usages):
            _, registers, spilled, shared = zip(*(usage for usage in usages if usage.name == name), strict=True)
            figures = f"{len(registers)} | {max(registers)} | {max(spilled)} | {max(shared) / 1024:.0f}"
            print(f"| {name} | sm_{architecture} | {figures} |", flush=True)


if __name__ == "__main__":
    app()
