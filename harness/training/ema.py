"""Eq. 9: exponential moving averages of a network, any number of them from one training."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from harness.config import Train, warmed_up


class Average(NamedTuple):
    """Some tensors of one averaged network."""

    averaged: list[Tensor]
    trained: list[Tensor]
    decay: Callable[[int], float]  # at each step
    share: Tensor  # 1 − decay, on the device, where a CUDA graph can read it


class Averages:
    """A network for each decay. Decay 0 is the trained network itself.

    The norms' statistics are averaged too, and their decay always warms up. A variance starts at 1, so even 1% of
    that would swamp the true variance of a bone or a velocity.
    """

    def __init__(self, network: nn.Module, decays: Sequence[float], train: Train) -> None:
        self.networks = {decay: copy.deepcopy(network) if decay else network for decay in decays}
        self._averages = []
        for decay in filter(None, decays):
            schedules = (functools.partial(train.decay_at, decay), functools.partial(warmed_up, decay))
            kinds = zip(_floats(self.networks[decay]), _floats(network), schedules, strict=True)
            for averaged, trained, schedule in kinds:
                if averaged:
                    self._averages.append(Average(averaged, trained, schedule, averaged[0].new_zeros(())))

    def set_step(self, step: int) -> None:
        """Take the decays of this optimiser step for the next update."""
        for average in self._averages:
            average.share.fill_(1 - average.decay(step))

    def update(self) -> None:
        """θ_EMA = α θ_EMA + (1 − α) θ, after each optimiser step."""
        for average in self._averages:
            changes = torch._foreach_sub(average.trained, average.averaged)
            torch._foreach_mul_(changes, average.share)
            torch._foreach_add_(average.averaged, changes)


def _floats(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Its parameters, and the buffers that it saves."""
    saved = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    parameters = [tensor.detach() for tensor in saved if isinstance(tensor, nn.Parameter)]
    return parameters, [tensor for tensor in saved if not isinstance(tensor, nn.Parameter)]
