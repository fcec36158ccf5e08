"""Eq. 9: exponential moving averages of a network, any number of them from one training."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness.config import Train, warmed_up


class Averages:
    """A network for each decay. Decay 0 is the trained network itself."""

    def __init__(self, network: nn.Module, decays: Sequence[float], train: Train) -> None:
        self.train = train
        self.networks = {decay: copy.deepcopy(network) if decay else network for decay in decays}
        self._trained = _floats(network)
        self._averaged = {decay: _floats(self.networks[decay]) for decay in decays if decay}

    def update(self, step: int) -> None:
        """θ_EMA = α θ_EMA + (1 − α) θ, after each optimiser step.

        The norms' statistics are averaged too, and their decay always warms up. A variance starts at 1, so
        even 1% of that would swamp the true variance of a bone or a velocity.
        """
        for decay, averaged in self._averaged.items():
            decays = self.train.decay_at(decay, step), warmed_up(decay, step)
            for own, trained, in_force in zip(averaged, self._trained, decays, strict=True):
                if own:
                    torch._foreach_lerp_(own, trained, 1 - in_force)


def _floats(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Its parameters, and the buffers that it saves."""
    saved = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    parameters = [tensor.detach() for tensor in saved if isinstance(tensor, nn.Parameter)]
    return parameters, [tensor for tensor in saved if not isinstance(tensor, nn.Parameter)]
