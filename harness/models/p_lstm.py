"""The part-aware LSTM (Shahroudy et al., 2016)."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.config import Model
from harness.models.layers import InputNorm
from harness.task import Task

LAYERS, DROPOUT = 2, 0.5


class PartAwareLayer(nn.Module):
    """Each part has a cell whose input, forget and modulation gates see only that part. The output gate sees all.

    That is an ordinary LSTM in which three of the four input matrices are block-diagonal, so torch's own runs it.
    """

    def __init__(self, inputs: list[int], cell: int) -> None:
        super().__init__()
        self.hidden = hidden = cell * len(inputs)

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(shape[-1] ** -0.5), shape[-1] ** -0.5))

        self.parts = nn.ParameterList(uniform(3, cell, count) for count in inputs)
        self.output_gate, self.recurrent = uniform(hidden, sum(inputs)), uniform(4 * hidden, hidden)
        self.bias = nn.Parameter(torch.tensor([0.0, 1, 0, 0]).repeat_interleave(hidden))  # it starts by remembering

    def forward(self, x: Tensor) -> Tensor:
        """(T, N, inputs), part after part, to (T, N, hidden)."""
        gates = (torch.block_diag(*(part[gate] for part in self.parts)) for gate in range(3))
        weights = [torch.cat([*gates, self.output_gate]), self.recurrent, self.bias, torch.zeros_like(self.bias)]
        start = x.new_zeros(1, x.shape[1], self.hidden)
        return torch.lstm(x, (start, start), weights, True, 1, 0.0, self.training, False, False)[0]


class PartAwareLstm(nn.Module):
    by_part: Tensor

    def __init__(self, settings: Model, task: Task) -> None:
        super().__init__()
        parts = task.layout.parts()
        inputs = (np.unique(parts, return_counts=True)[1] * task.bodies * task.channels).tolist()
        self.register_buffer("by_part", torch.from_numpy(parts.argsort(kind="stable")), persistent=False)
        self.input_norm = InputNorm(sum(inputs))
        cells = [settings.width] * len(inputs)
        self.layers = nn.ModuleList(PartAwareLayer(cells if n else inputs, settings.width) for n in range(LAYERS))
        self.dropout, self.head = nn.Dropout(DROPOUT), nn.Linear(sum(cells), len(task.classes))

    def forward(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        """A part holds those joints of every person."""
        with torch.autocast(clips.device.type, enabled=False):
            x = self.input_norm(clips.permute(3, 0, 4, 1, 2).index_select(2, self.by_part)).flatten(2)
            for layer in self.layers:
                x = self.dropout(layer(x))
            return self.head(x.mean(dim=0))
