"""CUDA graphs: a step's hundreds of small kernels are recorded once and then launched as one.

A graph fits one shape. Batches differ mainly in how many bodies they hold, which takes a handful of values, so each
count gets its own graph. All graphs share their memory, since only one runs at a time. A graph can reuse the blocks
of a larger one but not those of a smaller one, so the largest must be recorded first.
"""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.data.batches import Batch

MOST_GRAPHS = 256  # further shapes run without one


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any  # overwritten by the replay of any graph


class Graphs:
    """Runs functions through CUDA graphs. A function must do the same on each call, and never wait for the GPU."""

    def __init__(self) -> None:
        gc.collect()  # an earlier trial's graphs must not be freed in the middle of a recording
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.recordings: dict[Hashable, Recording] = {}
        self.most_bodies: dict[str, int] = {}  # in any batch so far, by the function's name

    def run(self, name: str, function: Callable[..., Any], *inputs: Tensor) -> Any:
        """Call the function, by replaying it if that name has been run on these shapes before."""
        key = _key(name, inputs)
        if recording := self.recordings.get(key):
            for fixed, given in zip(recording.inputs, inputs, strict=True):
                fixed.copy_(given)
            recording.graph.replay()
            return recording.result
        # The first call runs as usual, which is the warm-up that recording needs.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        self._record(name, function, inputs)
        return result

    def run_on_batch(self, name: str, function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """`run` for a function of a batch. The result is the caller's own."""
        bodies = len(batch.present)
        if bodies > self.most_bodies.setdefault(name, bodies):
            self.most_bodies[name] = bodies
            self._start_over()
        return self.run(name, lambda *tensors: function(Batch(*tensors)), *batch).clone()

    def _start_over(self) -> None:
        """Free all graphs and their memory. A batch that is the fullest so far comes only a few times in a training."""
        torch.cuda.synchronize()
        self.recordings.clear()
        self.pool = torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()

    def _record(self, name: str, function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> None:
        """Recording executes nothing, so no batch counts twice."""
        if len(self.recordings) < MOST_GRAPHS:
            graph = torch.cuda.CUDAGraph()
            fixed = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
                self.recordings[_key(name, inputs)] = Recording(graph, fixed, function(*fixed))


def _key(name: str, inputs: tuple[Tensor, ...]) -> Hashable:
    return name, *(tensor.shape for tensor in inputs)


class GradientSums:
    """A step's gradients, in tensors that never move, as graphs need.

    Left to autograd, adding a batch's gradients to them would take a kernel for each parameter.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.sums: dict[nn.Parameter, Tensor] = {}

    def collect(self) -> None:
        """Take the parameters' gradients away, and add them to the sums."""
        found = {parameter: parameter.grad for parameter in self.network.parameters() if parameter.grad is not None}
        for parameter in found.keys() - self.sums.keys():
            self.sums[parameter] = torch.zeros_like(parameter)
        torch._foreach_add_([self.sums[parameter] for parameter in found], list(found.values()))
        self.network.zero_grad()

    @contextmanager
    def spent(self) -> Iterator[None]:
        """Inside, the sums are the parameters' gradients. Afterwards all gradients are cleared."""
        for parameter, total in self.sums.items():
            parameter.grad = total
        yield
        if self.sums:
            torch._foreach_zero_(list(self.sums.values()))
        self.network.zero_grad()
