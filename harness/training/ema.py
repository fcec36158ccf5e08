"""Eq. 9: exponential moving averages of a network, any number of them from one training."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness.config import Train


class Averages:
    """A network for each decay. Decay 0 is the trained network itself."""

    def __init__(self, network: nn.Module, decays: Sequence[float], train: Train) -> None:
        self.train = train
        self.networks = {decay: copy.deepcopy(network) if decay else network for decay in decays}
        self._trained = _floats(network)
        self._averaged = {decay: _floats(self.networks[decay]) for decay in decays if decay}

    def update(self, step: int) -> None:
        """θ_EMA = α θ_EMA + (1 − α) θ, after each optimiser step, for buffers as well as parameters."""
        for decay, averaged in self._averaged.items():
            torch._foreach_lerp_(averaged, self._trained, 1 - self.train.decay_at(decay, step))


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
