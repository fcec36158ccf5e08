"""CUDA graphs: a batch's thousands of small kernels are recorded once and then launched as one.

A graph fits one shape. Batches differ only in how many bodies they hold, which takes a handful of values,
so each count gets its own graph. They share their memory, since only one runs at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from harness.data.batches import Batch

Pass = Callable[[Batch, int], Tensor]


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    result: Tensor


class Graphed:
    """Wraps a forward and backward pass that adds to gradients which already exist, and never move.

    The tensor that it returns is overwritten by the next call.
    """

    def __init__(self, run: Pass) -> None:
        self.run, self.stream, self.pool = run, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.recordings: dict[tuple[int, ...], Recording] = {}

    def __call__(self, batch: Batch, clips: int) -> Tensor:
        shape = (len(batch.labels), len(batch.present), clips)
        if recording := self.recordings.get(shape):
            for fixed, tensor in zip(recording.batch, batch, strict=True):
                fixed.copy_(tensor)
            recording.graph.replay()
            return recording.result
        # The first batch of a shape runs as usual, which is the warm-up that recording needs.
        # Recording itself executes nothing, so no batch counts twice.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.run(batch, clips)
        torch.cuda.current_stream().wait_stream(self.stream)
        graph, inputs = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
        with torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
            self.recordings[shape] = Recording(graph, inputs, self.run(inputs, clips))
        return result
